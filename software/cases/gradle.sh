# Gradle builds and runs a Java project with its daemon, offline.
# needs: gradle javac
# packages: gradle

# --- host
mkdir -p src/main/java
echo 'public class App { public static void main(String[] a) { System.out.println(6 * 7); } }' >src/main/java/App.java
echo "rootProject.name = 'app'" >settings.gradle
printf '%s\n' "apply plugin: 'application'" "mainClassName = 'App'" >build.gradle
# --- run
gradle --offline --quiet --console=plain jar run
ls build/libs
gradle --quiet --stop
