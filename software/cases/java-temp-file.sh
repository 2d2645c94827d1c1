# Java makes a temporary file and folder, and writes to its home.
# needs: java javac
# quick: yes

# --- host
cat >Temp.java <<'EOF'
import java.io.File;
import java.nio.file.*;
public class Temp {
  public static void main(String[] args) throws Exception {
    Path file = File.createTempFile("demo", ".txt").toPath();
    Path moved = Files.move(Files.writeString(file, "kept"), Files.createTempDirectory("demo").resolve("a"));
    System.out.println(Files.readString(moved));
    System.out.println(Files.size(Files.copy(moved, Path.of(System.getProperty("user.home"), ".demo"))));
  }
}
EOF
javac Temp.java
# --- run
java Temp
