# Perl's prove runs a test that forks and locks a temporary file.
# needs: prove
# grant: --read .

# --- host
mkdir t
cat >t/fork.t <<'EOF'
use Test::More tests => 2; use File::Temp 'tempfile'; use Fcntl ':flock';
my ($file, $name) = tempfile();
ok flock($file, LOCK_EX), 'locks';
fork or do { print $file 'child'; close $file; exec 'true' };
wait;
is -s $name, 5, 'the child wrote';
EOF
# --- run
prove -v | grep -v wallclock
