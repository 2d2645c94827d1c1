# Ruby builds a gem, installs it for the user and uses it with a temporary file.
# needs: ruby gem
# packages: ruby

# --- host
mkdir lib
echo 'def twice(n) = 2 * n' >lib/twice.rb
echo 'Gem::Specification.new("twice", "1.0") { |s| s.summary = "Doubles"; s.authors = ["A"]; s.files = ["lib/twice.rb"] }' >twice.gemspec
# --- run
gem build --silent twice.gemspec
gem install --silent --local --user-install --no-document twice-1.0.gem
ruby -rtwice -rtempfile -ryaml -e 'Tempfile.create { |f| f.write({"n" => twice(21)}.to_yaml); f.flush; p YAML.load_file(f.path) }'
