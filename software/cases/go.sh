# Go builds a module and runs a test that starts an HTTP server.
# needs: go

# --- host
printf 'module demo\n\ngo 1.18\n' >go.mod
echo 'package main
import "fmt"
func twice(n int) int { return 2 * n }
func main() { fmt.Println(twice(21)) }' >main.go
echo 'package main
import ("net/http"; "net/http/httptest"; "os"; "testing")
func TestServe(t *testing.T) {
  dir := t.TempDir()
  os.WriteFile(dir+"/a", []byte("abcd"), 0o600)
  server := httptest.NewServer(http.FileServer(http.Dir(dir)))
  defer server.Close()
  reply, err := http.Get(server.URL + "/a")
  if err != nil || reply.ContentLength != int64(twice(2)) { t.Fatal(reply, err) }
}' >main_test.go
# --- run
export GOPROXY=off
go build
./demo
go test -v >test.log || { cat test.log; exit 1; }
grep -o 'PASS: [A-Za-z]*' test.log
