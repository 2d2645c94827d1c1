# Go sends a datagram over loopback and gets a reply.
# needs: go

# --- host
cat >udp.go <<'EOF'
package main
import ("fmt"; "net"; "time")
func must[T any](value T, err error) T { if err != nil { panic(err) }; return value }
func main() {
  time.AfterFunc(5*time.Second, func() { panic("no reply") })
  server := must(net.ListenPacket("udp", "127.0.0.1:0"))
  client := must(net.Dial("udp", server.LocalAddr().String()))
  must(client.Write([]byte("ping")))
  data := make([]byte, 16)
  _, peer, err := server.ReadFrom(data)
  must(server.WriteTo([]byte("pong"), must(peer, err)))
  fmt.Println(string(data[:must(client.Read(data))]))
}
EOF
GOPROXY=off go build udp.go
# --- run
./udp
