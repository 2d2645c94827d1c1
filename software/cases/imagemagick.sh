# ImageMagick draws text, resizes and converts.
# needs: convert identify /usr/share/fonts/truetype/dejavu
# packages: imagemagick fonts-dejavu-core

# --- run
convert -size 200x80 xc:white -font DejaVu-Sans -pointsize 30 -annotate +10+50 Hello text.png
convert text.png -resize 50% small.jpg
identify -format '%m %wx%h %#\n' text.png small.jpg
