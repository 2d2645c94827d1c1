# tmux starts a server, types into a shell and captures the pane.
# needs: tmux
# packages: tmux

# --- run
tmux new-session -d -x 80 -y 24 sh
tmux send-keys 'echo answer=$((6 * 7)); tmux wait-for -S typed' Enter
timeout -s KILL 10 tmux wait-for typed
tmux capture-pane -p | grep -o 'answer=[0-9][0-9]*'
tmux kill-server
