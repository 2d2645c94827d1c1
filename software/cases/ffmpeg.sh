# ffmpeg encodes video and sound, and ffprobe reads them back.
# needs: ffmpeg ffprobe
# packages: ffmpeg

# --- run
ffmpeg -v error -f lavfi -i testsrc=d=1:s=320x240 -f lavfi -i sine=d=1 -c:v libx264 -c:a aac clip.mp4
ffprobe -v error -count_frames -show_entries stream=codec_name,width,nb_read_frames -of csv clip.mp4
