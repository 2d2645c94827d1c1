# Java sends a datagram over loopback and gets a reply.
# needs: java javac

# --- host
cat >Udp.java <<'EOF'
import java.net.*;
public class Udp {
  public static void main(String[] args) throws Exception {
    try (var server = new DatagramSocket(0, InetAddress.getLoopbackAddress()); var client = new DatagramSocket()) {
      server.setSoTimeout(5000);
      client.setSoTimeout(5000);
      client.send(new DatagramPacket("ping".getBytes(), 4, server.getLocalSocketAddress()));
      var packet = new DatagramPacket(new byte[16], 16);
      server.receive(packet);
      server.send(new DatagramPacket("pong".getBytes(), 4, packet.getSocketAddress()));
      client.receive(packet);
      System.out.println(new String(packet.getData(), 0, packet.getLength()));
    }
  }
}
EOF
javac Udp.java
# --- run
java Udp
