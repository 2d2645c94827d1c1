# PHP uses the extensions that its settings in `/etc` load.
# needs: php /etc/php/*/cli/conf.d/*-mbstring.ini /etc/php/*/cli/conf.d/*-simplexml.ini /etc/php/*/cli/conf.d/*-pdo_sqlite.ini
# packages: php-cli php-mbstring php-xml php-sqlite3

# --- host
cat >app.php <<'EOF'
<?php
echo mb_strtoupper("grüße"), " ", simplexml_load_string("<a><b>7</b></a>")->b, "\n";
$db = new PDO("sqlite:" . tempnam(sys_get_temp_dir(), "db"));
$db->exec("create table t(n); insert into t values (20), (22)");
echo $db->query("select sum(n) from t")->fetchColumn(), "\n";
EOF
# --- run
php app.php
php -m
