# Python's multiprocessing uses a pool, a manager and shared memory.
# needs: python3
# grant: --read .
# quick: yes

# --- host
cat >work.py <<'EOF'
import multiprocessing
from multiprocessing.shared_memory import SharedMemory

def fill(name, index):
    block = SharedMemory(name)
    block.buf[index] = index * index
    block.close()

if __name__ == "__main__":
    context = multiprocessing.get_context("spawn")
    block = SharedMemory(create=True, size=8)
    with context.Pool(2) as pool, context.Manager() as manager:
        pool.starmap(fill, [(block.name, index) for index in range(8)])
        print(manager.list(list(block.buf)))
    block.close()
    block.unlink()
EOF
# --- run
python3 work.py
