import os
import random
import shutil
import subprocess

import pytest

from pointsman.rules.shell import shell_is_read, shell_paths
from tests.support.outside import program


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]


READS = [
    *lines(r"""
    ls -la
    /bin/ls src/*.py ~ {a,b}.txt
    cat a.txt | head -n 2 | tail -1 | wc -l
    cd src && pwd; echo "in $PWD: ${HOME}" $? || true
    (cd src; ls) 2>&1 | sort -rn -k 2 -t, | uniq -c
    grep -rn "rm -rf; \$(x)" . --include=*.py 2>/dev/null
    grep -E "^a$" a.txt >/dev/null 2>&1 && echo '$(yes) > `no`' >&2
    ls missing &>/dev/null
    wc -l < a.txt
    ls # ; rm a.txt
    echo héllo 世界 a#b
    rg -n -g '*.py' --type py -C2 -e --pre src/*
    rg --files -- *
    find . -maxdepth 2 \( -name '*.py' -o -name "-delete" \) ! -type d -mtime -1 -print
    find . -name '*.txt' -print0 | xargs -0 grep -l a
    sed -n '1,2p;$p' a.txt
    sed -n '/^a/,/b$/p' src/*.py
    awk -F: '{print $1, $NF}' a.txt
    diff -u a.txt b.txt
    uniq a.txt
    [ -f a.txt ] && test ! -d a.txt
    printf '%s\n' a b
    date +%F
    command -v git
    tree -L 2 -I node_modules
    git status --short --branch
    git -C src --no-pager log --oneline -5 --format='%h %s' --since "1 day ago" -n 3
    git diff --stat HEAD~1 HEAD^ -- *.txt
    git diff -U5 --cached -- --output=x
    git log -p -- --output=x
    git show HEAD:a.txt HEAD@{0}
    git branch -avv --sort=-committerdate
    git branch --list 'f*'
    git branch --contains HEAD
    git tag -l 'v*'
    git remote -v
    git stash list
    git config user.name
    git rev-parse --abbrev-ref HEAD
    git blame -L 1,2 a.txt
    git grep -n a
    git ls-files
    git reflog -5
    """),
    "ls\n\n# next\npwd\n",
    "ls \\\n  -la &&\n  pwd",
    "ls | cat | cat\nls 2>&1",
]
# Each of these really changes the folder that the test below sets up.
WRITES = [
    *lines(r"""
    rm a.txt
    ls; rm a.txt
    ls & rm a.txt
    echo a > new
    echo a >> a.txt
    echo a >& new
    echo a >| new
    cat <> new
    > new
    (ls) > new
    echo $(rm a.txt)
    echo "`rm a.txt`"
    cat <(rm a.txt)
    echo ${x:-$(rm a.txt)}
    test -v 'a[$(rm a.txt)]'
    [ -v 'a[$(rm a.txt)]' ]
    [[ 'a[$(rm a.txt)]' -eq 1 ]]
    printf -v 'a[$(rm a.txt)]' x
    ls() { rm a.txt; }; ls
    GIT_EXTERNAL_DIFF='rm b.txt #' git diff
    env rm a.txt
    echo a.txt | xargs rm
    echo -onew a.txt | xargs sort
    sort -o new a.txt
    sort -ronew a.txt
    sort a.txt --out=new
    sort '-'"o" new a.txt
    sort \-o new a.txt
    sort {-o,new} a.txt
    sort $'\x2do' new a.txt
    sort *
    echo -onew; sort $_ a.txt
    sort a.txt >/dev/null -o new
    sort a.txt 2>&1 -o new
    uniq a.txt new
    uniq - new
    uniq src/*
    find . -name a.txt -delete
    find . -name a.txt -exec rm {} +
    find . -fprint new
    find . -name {a.txt,-delete}
    sed -i 1d a.txt
    sed -n 1p a.txt -i
    sed -n 'w new' a.txt
    sed -n '1p;w new' a.txt
    sed -n '1e rm b.txt' a.txt
    awk '{print > "new"}' a.txt
    git diff --output=new
    git log --output new
    git stash list -- --output=new
    git -c diff.external='rm b.txt #' diff
    git grep -O'rm b.txt #' a
    git branch new
    git branch -v new
    git branch --del other
    git tag v1
    git config user.name other
    git remote add a b
    git reflog expire --expire=now --all
    git stash
    git add .
    """),
    "ls\n\\rm a.txt",
    "ls | cat | cat\nrm a.txt 2>&1",
    "sort -\\\no new a.txt",
    "echo a\\\n#; rm a.txt",
    "echo \\ #; rm a.txt",
    "echo a\r#; rm a.txt",
    "ls # \\\nrm a.txt",
    "cat <<E\n$(rm a.txt)\nE",
]
UNCERTAIN = [
    *lines("""
    # nothing
    echo 'open
    ls |
    ./ls
    $SHELL
    PAGER=x git log
    PATH=.; ls
    echo {PATH}>/dev/null; ls
    printf %n PATH; ls
    echo $((PATH=1))
    ((ls))
    ls *(e:x:)
    ls &>/dev/null rm a.txt
    cat < /dev/tcp/127.0.0.1/1
    rg --pre ./x a
    rg --pre=./x a
    rg a *
    rg "$x"
    sort --compress-program=x a.txt
    uniq a.txt -c
    tree -Io x new
    file -C
    date 01010000
    git log --help
    git diff --ext-diff
    """),
    "",
    "ls\0",
    "ls " + "a" * 100_000,
    "(" * 5000 + "ls" + ")" * 5000,
    "( " * 3000 + "ls" + " )" * 3000,
    "cat " + "<<a " * 1000,
    "cat <<" + "a" * 1015 + "\n",
    "{\U0010ffff\ud800",
]


@pytest.mark.parametrize("text", READS)
def test_plain_reads_pass(text):
    assert shell_is_read(text)


@pytest.mark.parametrize("text", WRITES + UNCERTAIN, ids=lambda text: ascii(text[:50]))
def test_anything_else_is_not_a_read(text):
    assert not shell_is_read(text)
    assert all(shell_paths(text))


@pytest.mark.parametrize(
    "text",
    [
        "echo a > .git/config",
        "echo a >>.git/config 2>&1",
        """cp a '.g'"it"/con\\fig""",
        "cp a .gi\\\nt/config",
        "dd of=.git/config",
        "F=.git/config; rm $F",
        'echo "$(rm .git/config)"',
        "bash -lc 'echo a > .git/config'",
        "cat > .git/config <<'E'\nit's\nE",
        "cat > .git/config <<E\n" + "line\n" * 10_000 + "E",
        "rm .git/config 'open",
        "echo 世界; rm .git/config",
    ],
    ids=lambda text: text[:40],
)
def test_a_named_file_is_found(text):
    assert ".git/config" in shell_paths(text)


def test_paths_are_whole_words():
    assert shell_paths('mv "a b" ~/c "$HOME/d" 2> log # e') == ["mv", "a b", "~/c", "$HOME/d", "log"]


def mixtures(count=2000):
    """Seeded texts in which a write lies among quotes and operators, which may or may not hide it."""
    marks = [*"''\"\"\\\\\n\n  #;|&(){}$`<*a", "\\\n", "2>&1", ">/dev/null", "$x"]
    writes = ["rm a.txt", "; rm a.txt", " -o new", ">new", "$(rm a.txt)"]
    chance = random.Random(1)
    for _ in range(count):
        before, after = ("".join(chance.choices(marks, k=chance.randint(0, 3))) for _ in range(2))
        start = chance.choice(["echo ", "sort a.txt ", "ls | cat | cat "])
        text = start + before + chance.choice(writes) + after
        shell_paths(text)
        if shell_is_read(text):
            yield text


def test_bash_agrees(tmp_path):
    start, folder = tmp_path / "start", tmp_path / "run"
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "GIT_CONFIG_NOSYSTEM": "1"}

    def run(text, where, check=False):
        command = [program("bash"), "-c", text]
        subprocess.run(command, cwd=where, env=environment, input=b"", capture_output=True, check=check)

    def state():
        # git status refreshes the file times that the index caches, so only its size is compared.
        return {
            path: (
                path.stat().st_mode,
                path.stat().st_size,
                path.is_file() and path.name != "index" and path.read_bytes(),
            )
            for path in folder.rglob("*")
        }

    def changes(text):
        if not folder.exists():
            shutil.copytree(start, folder)
        before = state()
        run(text, folder)
        if changed := state() != before:
            shutil.rmtree(folder)
        return changed

    start.mkdir()
    run(
        """set -e; git init -q --template=; git config user.name a; git config user.email a@example.com
        mkdir src; printf 'b\na\n' | tee a.txt b.txt src/a.py ./-onew; echo c > src/b.py
        git add .; git commit -m one; git commit --allow-empty -m two; git branch other
        echo c >> a.txt; git stash; echo d >> a.txt; touch untracked""",
        start,
        check=True,
    )
    mixed = set(mixtures())
    assert len(mixed) > 50
    assert [text for text in [*READS, *sorted(mixed)] if changes(text)] == []
    assert [text for text in WRITES if not changes(text)] == []
