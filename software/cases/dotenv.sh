# `load_dotenv()` goes on in a project with an untracked `.env`.
# needs: /usr/lib/python3/dist-packages/dotenv git
# packages: python3-dotenv
# options: --mask .env
# quick: yes

# --- host
git init -q
echo TOKEN=decoy >.env
echo 'import os, dotenv; dotenv.load_dotenv(); print(os.environ.get("MODE", "development"))' >app.py
# --- run
python3 app.py
