"""Programs as contestants write them, with the verdict that each must get.

The task: the first line has N, and the second has N numbers. Print their sum. Each slow or greedy
one ends by itself if its limit fails.
"""

LIMITS = {"cpu_time": "2s", "memory": "128m"}
CASES = [
    {"stdin": "3\n1 2 3\n", "expected": "6\r\n"},
    {"stdin": "2\n2000000000 2000000000\n", "expected": "4000000000"},
]
VERDICTS = {
    "correct": "accepted",
    "wrong": "wrong_answer",
    "slow": "time_limit",
    "greedy": "memory_limit",
    "crashing": "runtime_error",
}

# A whole program, and then what each kind puts in place of HERE.
LANGUAGES = {
    "python": (
        """import os, sys
data = os.read(0, os.fstat(0).st_size).split()
sys.setrecursionlimit(10 ** 6)
def depth(n): return n and 1 + depth(n - 1)
total = sum(map(int, data[1:])) + depth(100_000) - 100_000
HERE
print(total, end=" \\n\\n")""",
        "total -= 1",
        "for i in range(2 * 10 ** 9): total ^= i",
        "table = [[0] * 8000 for _ in range(8000)]",
        "total //= total - total",
    ),
    "javascript": (
        """const [n, ...rest] = require('fs').readFileSync('/dev/stdin', 'utf8').trim().split(/\\s+/);
const depth = k => k && 1 + depth(k - 1);
let total = rest.map(Number).reduce((a, b) => a + b) + depth(200000) - 200000;
HERE
console.log(total);""",
        "total |= 0;",
        "for (let i = 0; i < 1e11; i++) total += i % 3;",
        "const table = Array.from({length: 8000}, () => new Array(8000).fill(0.5));",
        "total = rest[n].length;",
    ),
    "bash": (
        'read -r n; read -ra numbers\nfor x in "${numbers[@]}"; do ((total += x)); done\nHERE\necho $total',
        "((total++))",
        "for ((i = 0; i < 50000000; i++)); do :; done",
        "text=x; for i in {1..29}; do text+=$text; done",
        "set -u; echo $unset",
    ),
    "sh": (
        "read n; read line; total=0\nfor x in $line; do total=$((total + x)); done\nHERE\necho $total",
        "total=$n",
        "i=0; while [ $i -lt 99999999 ]; do i=$((i + 1)); done",
        "text=x; for i in $(seq 29); do text=$text$text; done",
        "total=$((total / 0))",
    ),
    "c": (
        """#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
int table[3000000] = {1};
int main() {
    struct stat about; fstat(0, &about);
    char *at = mmap(0, about.st_size, PROT_READ, MAP_PRIVATE, 0, 0);
    long long total = 0, n = strtol(at, &at, 10);
    while (n--) total += strtoll(at, &at, 10);
    HERE
    printf("%lld\\n", total * table[n + 1]);
}""",
        "total = (int) total;",
        "for (volatile long i = 0; i < 100000000000; i++);",
        "volatile char *held = malloc(1 << 29); for (int i = 0; i < 1 << 29; i += 999) held[i] = 1;",
        "*(volatile int *) (n + 1) = 1;",
    ),
    "c++": (
        """#include <iostream>
#include <vector>
using namespace std;
int depth(int n) { volatile char frame[40] = {1}; return n ? depth(n - 1) + frame[0] : 0; }
int main() {
#ifndef ONLINE_JUDGE
    freopen("input.txt", "r", stdin);
#endif
    ios::sync_with_stdio(false); cin.tie(nullptr);
    int n; cin >> n; vector<long long> a(n);
    long long total = depth(1000000) - 1000000;
    for (auto &x : a) cin >> x, total += x;
    HERE
    cout << total << endl;
}""",
        "total -= a[0];",
        "for (volatile long i = 0; i < 100000000000; i = i + 1);",
        "vector<vector<long>> table(8000, vector<long>(8000, n)); total += table[n][n];",
        "total = a.at(n);",
    ),
    "rust": (
        """use std::{hint::black_box, io::Read};
fn depth(n: i64) -> i64 { if n == 0 { 0 } else { black_box(depth(n - 1)) + 1 } }
fn main() {
    let mut text = String::new();
    std::io::stdin().read_to_string(&mut text).unwrap();
    let a: Vec<i64> = text.split_whitespace().skip(1).map(|x| x.parse().unwrap()).collect();
    let mut total = a.iter().sum::<i64>() + depth(1_000_000) - 1_000_000;
    HERE
    println!("{total}");
}""",
        "total = total as i32 as i64;",
        "for i in 0..200_000_000_000 { total ^= black_box(i); }",
        "total += black_box(vec![1i64; 1 << 26])[9];",
        "total += a[a.len()];",
    ),
    "go": (
        """package main
import ("bufio"; "fmt"; "os")
var kept [][]byte
func filled() []byte { b := make([]byte, 1<<20); for i := 0; i < len(b); i += 4096 { b[i] = 1 }; return b }
func main() {
    in := bufio.NewReader(os.Stdin)
    var n, total int
    fmt.Fscan(in, &n)
    for i := 0; i < n; i++ { var x int; fmt.Fscan(in, &x); total += x }
    // 70 MiB stay alive among more garbage, which by default would double the heap.
    for i := 0; i < 210; i++ { if len(kept) < 70 { kept = append(kept, filled()) } else { kept[i%70] = filled() } }
    HERE
    fmt.Println(total)
}""",
        "total = int(int32(total))",
        "for i := 0; i < 200000000000; i++ { total ^= i }",
        "for i := 0; i < 500; i++ { kept = append(kept, filled()) }",
        "kept[n+99] = nil",
    ),
    "java": (
        """package contest;
import java.util.*;
class Solution {
    static int depth(int n) { return n == 0 ? 0 : 1 + depth(n - 1); }
    public static void main(String[] args) {
        Scanner in = new Scanner(System.in);
        long total = depth(100000) - 100000;
        int[] table = new int[12_000_000];
        for (int n = in.nextInt(); n > 0; n--) total += in.nextLong() + table[n];
        HERE
        System.out.println(total);
    }
}""",
        "total = (int) total;",
        "for (long i = 0; i < 200000000000L; i++) total ^= i * i;",
        "long[][] more = new long[8000][8000];",
        "in.nextInt();",
    ),
}


def request(language, kind):
    program, *parts = LANGUAGES[language]
    code = program.replace("HERE", dict(zip(VERDICTS, ["", *parts], strict=True))[kind])
    return {
        "language": language,
        "code": code,
        "cases": CASES,
        "limits": LIMITS,
        "stop_at_first_failure": True,
    }


def verdict(reply):
    assert reply["stage"] == "run", reply["stderr"]
    return next((it["verdict"] for it in reply["cases"] if it["verdict"] != "accepted"), "accepted")
