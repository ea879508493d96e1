"""Whether a shell command is certainly a read, and which words it names.

A read is made of the programs in the tables below, with only the options that are listed there. Text does
not show the machine: the programs on PATH, the shell's aliases and git's configuration are trusted.
"""

from __future__ import annotations

import posixpath
import re
import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from tree_sitter import Node

MAX_CHARACTERS = 20_000
MAX_DEPTH = 200  # each && or || is a level
MAX_FOLDERS = 8

# No argument makes one of these write or run anything, so theirs may come from a glob or a variable.
_HARMLESS = """
    basename cat cd cksum cmp column comm cut df diff dirname du echo egrep expand false fgrep fold grep head
    hexdump id jq ls md5sum nl nproc od paste printenv ps pwd readlink realpath rev seq sha1sum sha256sum
    sha512sum shasum sleep stat tac tail tr true type uname uptime wc which whoami
"""


class _Program(NamedTuple):
    """`options` holds `-abc` for flags and `-abc=` for those that need a value; likewise `--name` and
    `--name=`; `-a?` for one whose value can only be attached; `-#` for a count such as `-5`;
    and `--` if that is sure to end the options. `operands` is a pattern for the other words, each followed
    by a NUL."""

    options: str = ""
    operands: str = ".*"


_ONE = r"[^\0]*\0"
_ADDRESS = r"(?:\d+|\$|/(?:[^/\\\[\n\0]|\\[^\n\0]|\[[^/\\\[\]\n\0]+\])*+/)"
_PRINT = rf" *+(?:{_ADDRESS}(?:, *(?:{_ADDRESS}|\+\d+))?)? *+[pq=] *+"
_FIELD = r"(?:\$?(?:\d+|NF|NR))"
_AWK = (
    rf"(?:NR *[<>=]=? *\d+(?: *&& *NR *[<>=]=? *\d+)?)? *(?:\{{ *print(?: +{_FIELD}(?:, *{_FIELD})*)? *\}})?"
)
_DIFF = """
    -# -abpRrstuwz -BCMU? -GS= --abbrev --binary --cached --check --color --color-words --compact-summary
    --diff-filter= --dirstat --exit-code --find-copies --find-renames --full-index --function-context
    --histogram --ignore-all-space --ignore-blank-lines --ignore-space-change --merge-base --minimal
    --name-only --name-status --no-color --no-ext-diff --no-index --no-patch --no-prefix --no-renames
    --no-textconv --numstat --patch --patience --quiet --raw --relative --shortstat --staged --stat
    --summary --unified --word-diff
"""
_LOG = f"""{_DIFF}
    -EFgim -Ln= --abbrev-commit --after= --all --all-match --ancestry-path --author= --before= --branches
    --cherry-pick --committer= --count --date= --date-order --decorate --first-parent --follow --format
    --full-history --graph --grep= --invert-grep --left-right --max-count= --max-parents --merges
    --no-decorate --no-merges --no-walk --not --oneline --parents --pretty --regexp-ignore-case --remotes
    --reverse --simplify-by-decoration --since= --skip= --source --tags --topo-order --until=
"""
_REFS = "--color --contains= --format= --merged= --no-color --no-contains= --no-merged= --points-at= --sort="
_BRANCHES = f"{_REFS} -arv --all --remotes --show-current --verbose"
_PROGRAMS = {
    "[": _Program("-defLnrswxz"),
    "awk": _Program("-F=", rf"{_AWK}\0(?!.*/inet).*"),  # gawk opens a connection for /inet/…
    "command -v": _Program(),
    "date": _Program("-Ru -I? --iso-8601 --utc", rf"(?:\+{_ONE})?"),
    "env": _Program("", ""),
    "file": _Program("-bhiL --brief --mime --mime-encoding --mime-type"),
    "git --version": _Program("", ""),
    "git blame": _Program("-- -eflnpstw -CM? -L= --date= --line-porcelain --porcelain"),
    "git branch": _Program(_BRANCHES, ""),
    "git branch --list": _Program(_BRANCHES),
    "git cat-file": _Program("-epst"),
    "git check-ignore": _Program("-nqv"),
    "git config": _Program(
        "-l --get-regexp --global --list --local --show-origin", r"(?:[\w-]+\.[\w.-]+\0)?"
    ),
    "git config --get": _Program(),
    "git describe": _Program("--abbrev --all --always --exact-match --long --match= --tags"),
    "git diff": _Program(f"{_DIFF} --"),
    "git for-each-ref": _Program(f"{_REFS} --count="),
    "git grep": _Program("-- -cEFhHiIlLnoPqvw -ABCe= --cached --count --ignore-case --line-number"),
    "git log": _Program(f"{_LOG} --"),
    "git ls-files": _Program("-- -cdimosz --cached --deleted --exclude-standard --modified --others"),
    "git ls-tree": _Program("-- -dlrtz --full-tree --long --name-only"),
    "git merge-base": _Program("-a --all --fork-point --is-ancestor"),
    "git reflog": _Program(_LOG, r"(?:HEAD\0)?"),
    "git reflog show": _Program(_LOG),
    "git remote": _Program("-v --verbose", ""),
    "git remote get-url": _Program("--all --push"),
    "git rev-list": _Program(f"{_LOG} --"),
    "git rev-parse": _Program("""-q --abbrev-ref --git-common-dir --git-dir --is-inside-work-tree --quiet
        --short --show-prefix --show-toplevel --symbolic-full-name --verify"""),
    "git shortlog": _Program("-# -ens --all --email --no-merges --numbered --since= --summary --until="),
    "git show": _Program(f"{_LOG} --"),
    "git show-ref": _Program("--head --heads --tags --verify"),
    "git stash list": _Program(_LOG),
    "git stash show": _Program(_DIFF),
    "git status": _Program("-- -bsvz -u? --branch --ignored --long --porcelain --short --untracked-files"),
    "git tag": _Program(f"{_REFS} -n?", ""),
    "git tag --list": _Program(f"{_REFS} -n?"),
    "git tag -l": _Program(f"{_REFS} -n?"),
    "git worktree list": _Program("-v --porcelain", ""),
    "hostname": _Program("", ""),
    "node --version": _Program("", ""),
    "printf": _Program("", r"(?:[^%\0]|%%|%-?\d*s)*\0.*"),  # %n assigns to a variable
    "python --version": _Program("", ""),
    "python3 --version": _Program("", ""),
    "rg": _Program("""-- -.0abcFHhIiLlNnoPpqSsUuvwx -ABCdefgMmrTt= --after-context= --before-context=
        --case-sensitive --color= --column --context= --count --count-matches --files --files-with-matches
        --files-without-match --fixed-strings --follow --glob= --heading --hidden --iglob= --ignore-case
        --invert-match --json --line-number --max-columns= --max-count= --max-depth= --multiline
        --multiline-dotall --no-filename --no-heading --no-ignore --no-line-number --no-messages --null
        --only-matching --pcre2 --quiet --regexp= --replace= --smart-case --sort= --stats --text --trim
        --type= --type-list --type-not= --version --vimgrep --with-filename --word-regexp"""),
    "sed": _Program("-Enr --quiet --silent", rf"{_PRINT}(?:;{_PRINT})*;?\0.*"),
    "sort": _Program("""-- -bcdfghiMnrsuVz -kt= --field-separator= --human-numeric-sort --ignore-case --key=
        --numeric-sort --reverse --stable --unique --version-sort"""),
    "test": _Program("-defLnrswxz"),  # -v evaluates its operand
    "tree": _Program("-aCdDfFhiILpPst --dirsfirst --du --gitignore --noreport --prune"),
    "uniq": _Program("-cdiu -fsw= --count --ignore-case --repeated --unique", rf"(?:{_ONE})?"),
}
_FIND_FLAGS = """
    -a -and -depth -empty -executable -false -follow -H -L -ls -mount -not -o -or -P -print -print0 -prune
    -quit -readable -true -writable -xdev
"""
_FIND_TESTS = """
    -amin -atime -cmin -ctime -group -iname -ipath -iregex -links -lname -maxdepth -mindepth -mmin -mtime
    -name -newer -newermt -path -perm -printf -regex -regextype -size -type -user -wholename
"""

_GROUPS = {"program", "list", "pipeline", "subshell", "command", "command_name", "negated_command"}
_GROUPS |= {"redirected_statement", "file_redirect", "test_command", "unary_expression"}
_WORDS = {"word", "number", "string", "raw_string", "concatenation", "simple_expansion", "expansion"}
_WORDS |= {"test_operator", "[", "]", "!"}
_SEPARATORS = {"&&", "||", "|", "|&", ";", "(", ")"}
_REDIRECTIONS = {"<", ">", ">>", ">&", "&>"}

_VARIABLE = r"\$(?:[A-Za-z_][A-Za-z0-9_]*+|\{[A-Za-z_][A-Za-z0-9_]*\}|\?)(?!\[)"
_PIECE = (
    rf"""'[^']*'|"(?:[^"\\$`]|\\.|{_VARIABLE}|\$(?=["|)\ ]))*+"|\\[^\n]|{_VARIABLE}|[^ \t\n'"\\$`;&|<>()]"""
)


class _Word(NamedTuple):
    text: str  # without its quotes
    exact: bool  # the shell passes it on as this one word
    operand: bool  # nothing that it may expand to starts with a dash


def shell_is_read(text: str) -> bool:
    """True only if the text has a command, and every command in it certainly changes nothing."""
    if len(text) > MAX_CHARACTERS or re.search(r"[\0-\x08\x0b-\x1f\x7f]", text):
        return False
    try:
        commands = [words for tokens in _commands(text) if (words := _arguments(tokens))]
        return bool(commands) and all(_reads(words) for words in commands)
    except ValueError:
        return False


def _parse(text: str) -> Node:
    """The tree, whose offsets are those of the text. Raises ValueError on what could crash the parser."""
    import tree_sitter_bash
    from tree_sitter import Language, Parser

    # Its C code keeps the labels of open here-documents in a small buffer, and expects ASCII in places.
    labels = re.findall(r"""(?<!<)<<(?!<)-?[ \t]*(\\?\w{1,40}\s|'\w{1,40}'|"\w{1,40}")?""", text)
    if len(text) > MAX_CHARACTERS or len(labels) > 10 or not all(labels):
        raise ValueError("too much for the parser")
    source = re.sub(r"[^\x01-\x7f]", "_", text).encode()
    return Parser(Language(tree_sitter_bash.language())).parse(source).root_node


def _leaves(root: Node) -> Iterator[Node]:
    stack = [(root, 0)]
    while stack:
        node, depth = stack.pop()
        if depth > MAX_DEPTH or node.has_error:
            raise ValueError("not a plain command")
        if node.type in _GROUPS:
            stack += [(child, depth + 1) for child in reversed(node.children)]
        else:
            yield node


def _commands(text: str) -> list[list[str]]:
    """The words and redirections of each simple command, as written. Raises ValueError on anything else.

    The parser sometimes joins two lines or splits a word where a shell would not. So the space between
    its leaves decides where words and commands end, and each word is checked again by `_word`.
    """
    commands: list[list[str]] = [[]]
    end, last = 0, ";"
    for leaf in _leaves(_parse(text)):
        space, written, kind = text[end : leaf.start_byte], text[leaf.start_byte : leaf.end_byte], leaf.type
        if not re.fullmatch(r"(?:[ \t\n](?:\\\n)*)*+", space):
            raise ValueError("the parser skipped something")
        if "\n" in space.replace("\\\n", ""):
            commands.append([])
        attached = not space and last not in _SEPARATORS
        if kind == "comment" and not attached and "\n" not in written:
            pass
        elif kind in _SEPARATORS and not (kind == "(" and (commands[-1] or (last == "(" and not space))):
            commands.append([])
        elif kind == "file_descriptor" and not attached and re.fullmatch("[012]", written):
            pass
        elif kind in _REDIRECTIONS and not (attached and last in _WORDS and commands[-1][-1][-1] == "}"):
            commands[-1].append(written)  # but {NAME}>file assigns to a variable
        elif kind in _WORDS and attached and last in _WORDS:
            commands[-1][-1] += written
        elif kind in _WORDS:
            commands[-1].append(written)
        else:
            raise ValueError("not a plain command")
        end, last = leaf.end_byte, kind
    if text[end:].strip(" \t\n"):
        raise ValueError("the parser skipped something")
    return commands


def _arguments(tokens: list[str]) -> list[_Word]:
    """The words of a command. Raises ValueError if a redirection could write."""
    words, rest = [], iter(tokens)
    for token in rest:
        if token not in _REDIRECTIONS:
            words.append(_word(token))
            continue
        target = _word(next(rest, ""))
        if token == "<":  # bash opens a connection for /dev/tcp/HOST/PORT
            allowed = target.exact and not target.text.startswith(("/dev/tcp", "/dev/udp"))
        else:
            allowed = target.text in (("1", "2") if token == ">&" else ("/dev/null",))
        # A POSIX shell ends the command at the & of &>, and runs any words that follow.
        if not allowed or (token == "&>" and list(rest)):
            raise ValueError("a redirection that could write")
    return words


def _word(written: str) -> _Word:
    if written.startswith("#") or not re.fullmatch(rf"(?:{_PIECE})++", written, re.DOTALL):
        raise ValueError("not a plain word")
    pieces = re.findall(_PIECE, written, re.DOTALL)
    variable = any(
        re.match(rf'(?:"(?:[^\\$]|\\.|\$(?![\w{{?]))*+)?{_VARIABLE}', p, re.DOTALL) for p in pieces
    )
    patterns = [at for at, piece in enumerate(pieces) if piece in ("*", "?", "[", "{")]
    if written == "[" or not (variable or patterns):
        return _Word(text := _unquoted(written), True, not text.startswith("-"))
    start = "" if variable else _unquoted("".join(pieces[: patterns[0]]))
    return _Word(_unquoted(written), False, start[:1] not in ("", "-"))


def _unquoted(written: str) -> str:
    def inside(part: re.Match[str]) -> str:
        if part[2] is not None:
            return re.sub(r'\\(?:\n|([$`"\\]))', r"\1", part[2])
        return part[1] or part[3] or ""

    return re.sub(r"""\$?'([^']*)'|"((?:[^"\\]|\\.)*+)"|\\(.)""", inside, written, flags=re.DOTALL)


def _reads(words: list[_Word]) -> bool:
    if not words[0].exact:
        return False
    name, rest = re.sub(r"^(?:/usr)?/bin/", "", words[0].text), words[1:]
    if name in _HARMLESS.split():
        return True
    if name == "find":
        return _find_reads(rest)
    if name == "xargs":  # its input becomes arguments, so the program must be harmless with any
        rest = _after(rest, r"(?:-[0r]\0|-n\0?\d+\0)*")
        return bool(rest) and rest[0].exact and rest[0].text in _HARMLESS.split()
    if name == "git":
        rest = _after(rest, rf"(?:--no-pager\0|--no-optional-locks\0|-C\0{_ONE})*")
    for length in (2, 1, 0):
        key = [name, *(word.text for word in rest[:length])]
        program = _PROGRAMS.get(" ".join(key))
        if program and " ".join(key).split() == key and all(word.exact for word in rest[:length]):
            return _fits(rest[length:], program)
    return False


def _after(words: list[_Word], pattern: str) -> list[_Word]:
    """The words that follow a start which fits the pattern, or none if that start could expand."""
    start = re.match(pattern, "".join(f"{word.text}\0" for word in words))
    count = start[0].count("\0") if start else 0
    return words[count:] if all(word.exact for word in words[:count]) else []


def _find_reads(words: list[_Word]) -> bool:
    rest = iter(words)
    for word in rest:
        if word.exact and word.text in _FIND_TESTS.split():
            value = next(rest, word)
            if not (value.exact or value.operand):
                return False
        elif not (word.operand or (word.exact and word.text in _FIND_FLAGS.split())):
            return False
    return True


def _fits(words: list[_Word], program: _Program) -> bool:
    operands: list[_Word] = []
    rest = iter(words)
    for word in rest:
        if word.operand or (word.exact and word.text == "-"):
            operands.append(word)
            continue
        if word.exact and word.text == "--" and "--" in program.options.split():
            return True
        if not word.exact or (takes_value := _takes_value(word.text, program.options)) is None:
            return False
        if takes_value:
            value = next(rest, word)
            if not value.exact or not (value.operand or word.text in ("-e", "--regexp")):
                return False
        if operands:  # on BSD, an option after an operand is another operand
            operands.append(word)
    # A pattern may stand for many words, so it counts as two, and as nothing that could be a script.
    listed = "".join(f"{word.text}\0" if word.exact else "%*\0%*\0" for word in operands)
    return re.fullmatch(program.operands, listed, re.DOTALL) is not None


def _takes_value(option: str, options: str) -> bool | None:
    """Whether the next word is this option's value; None if it is not listed. No abbreviation is."""
    listed = options.split()
    if option.startswith("--"):
        name, equals, _ = option.partition("=")
        return not equals if f"{name}=" in listed else False if name in listed else None
    if re.fullmatch(r"-[0-9]+", option) and "-#" in listed:
        return False
    short = [group for group in listed if group[1] not in "-#"]
    for at, letter in enumerate(option[1:], 2):
        group = next((group for group in short if letter in group[1:].rstrip("=?")), None)
        if group is None:
            return None
        if group[-1] in "=?":
            return group[-1] == "=" and at == len(option)
    return False


def shell_paths(text: str) -> list[str]:
    """The words and redirection targets of any command, without quotes, each once.

    Included are those inside substitutions and `sh -c`, and the value of `name=value`. Variables, globs
    and `~` stay as written. Text that cannot be parsed is cut at spaces and operators.
    """
    found: list[str] = []
    scripts = [text.replace("\\\n", "")]
    for script in scripts:
        words = _literal_words(script)
        for before, word in zip(["", *words], words, strict=False):
            found += [word, word.partition("=")[2]]
            if re.fullmatch(r"eval|-[a-z]*c", before) and len(scripts) < 20:
                scripts.append(word)
    return [word for word in dict.fromkeys(found) if word]


def shell_paths_from(text: str, folder: str) -> list[str]:
    """`shell_paths`, as seen from the folder in which the command starts and from each that it enters."""
    words, folders = _literal_words(text), [folder]
    for before, word in zip(["", *words], words, strict=False):
        if before in ("cd", "pushd", "-C") and len(folders) <= MAX_FOLDERS:
            folders += [_seen_from(start, word) for start in dict.fromkeys((folder, folders[-1]))]
    paths = shell_paths(text)
    return list(dict.fromkeys(_seen_from(start, path) for start in dict.fromkeys(folders) for path in paths))


def _seen_from(folder: str, path: str) -> str:
    path = re.sub(r"^\$(?:HOME|\{HOME\})(?=/|$)", "~", path)
    return path if path.startswith("~") else posixpath.join(folder, path)


def shell_join(words: list[str]) -> str:
    """The text for a list that is run with no shell, but in which `|`, `<`, `>` and `>>` are operators."""
    return " ".join(word if word in ("|", "<", ">", ">>") else shlex.quote(word) for word in words if word)


def _literal_words(text: str) -> list[str]:
    rough = re.findall(r"[^\s;&|<>()`]+", re.sub(r"""['"\\]""", "", text))
    try:
        root = _parse(text)
    except ValueError:
        return rough
    words, stack = [], [root]
    while stack:
        node = stack.pop()
        if node.type in ("word", "number", "string", "raw_string", "ansi_c_string", "concatenation") and (
            node.parent is None or node.parent.type != "concatenation"
        ):
            words.append(_unquoted(text[node.start_byte : node.end_byte].lstrip()))
        stack += reversed(node.children)
    return words + rough if root.has_error else words
