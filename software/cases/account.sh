# whoami and id name the user, and ssh-keygen makes a key in the home and signs with it.
# needs: ssh-keygen
# grant: --read .
# quick: yes

# --- run
# A sandbox may have an account of its own, so the names only have to agree.
name=$(whoami)
[ "$name" = "$(id -un)" ]
id -gn >/dev/null
mkdir -m 700 ~/.ssh
ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id_ed25519
cd
echo hello >message
ssh-keygen -q -Y sign -n file -f ~/.ssh/id_ed25519 message
ssh-keygen -Y check-novalidate -n file -s message.sig <message | grep -o 'Good .* ED25519'
