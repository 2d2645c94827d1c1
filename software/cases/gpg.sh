# GnuPG starts its agent, makes a key, signs, encrypts and decrypts.
# needs: gpg gpg-agent
# packages: gpg gpg-agent

# --- run
gpg -q --batch --passphrase '' --quick-generate-key tester@example.com future-default
echo hello | gpg -q --batch --sign --encrypt -r tester@example.com -o message.gpg
gpg -q --batch --decrypt message.gpg
gpgconf --kill gpg-agent
