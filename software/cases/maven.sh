# Maven compiles, tests and packages a Java project, offline.
# needs: mvn javac /usr/share/maven-repo/junit/junit /usr/share/maven-repo/org/apache/maven/plugins/maven-compiler-plugin /usr/share/maven-repo/org/apache/maven/plugins/maven-resources-plugin /usr/share/maven-repo/org/apache/maven/plugins/maven-jar-plugin /usr/share/maven-repo/org/apache/maven/plugins/maven-surefire-plugin
# packages: maven junit4 libmaven-compiler-plugin-java libmaven-resources-plugin-java libmaven-jar-plugin-java libsurefire-java

# --- host
mkdir -p src/main/java src/test/java
echo 'public class App { static int twice(int n) { return 2 * n; }
  public static void main(String[] a) { System.out.println(twice(21)); } }' >src/main/java/App.java
echo 'public class AppTest {
  @org.junit.Test public void doubles() { org.junit.Assert.assertEquals(4, App.twice(2)); } }' >src/test/java/AppTest.java
plugins=
for name in resources compiler surefire jar; do
  version=$(ls "/usr/share/maven-repo/org/apache/maven/plugins/maven-$name-plugin" | head -1)
  plugins="$plugins<plugin><artifactId>maven-$name-plugin</artifactId><version>$version</version></plugin>"
done
cat >pom.xml <<EOF
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>demo</groupId><artifactId>app</artifactId><version>1</version>
  <properties><maven.compiler.source>11</maven.compiler.source><maven.compiler.target>11</maven.compiler.target></properties>
  <dependencies><dependency>
    <groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version><scope>test</scope>
  </dependency></dependencies>
  <build><plugins>$plugins</plugins></build>
</project>
EOF
# --- run
mvn --offline --batch-mode -Dmaven.repo.local=/usr/share/maven-repo package >build.log || { cat build.log; exit 1; }
grep -o 'Tests run: [0-9]*, Failures: [0-9]*' build.log
java -cp target/app-1.jar App
