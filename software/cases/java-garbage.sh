# Java keeps 40 MB live and makes 6 GB of garbage.
# needs: java javac
# options: --memory 256m

# --- host
cat >Churn.java <<'EOF'
public class Churn {
  public static void main(String[] args) {
    byte[][] live = new byte[4000][];
    long made = 0;
    for (int i = 0; i < 600_000; i++) made += (live[i % live.length] = new byte[10_000]).length;
    System.out.println(made);
  }
}
EOF
javac Churn.java
# --- run
java Churn
