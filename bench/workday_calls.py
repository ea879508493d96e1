"""A day's ordinary work on a small shop's code and data.

Each call is labelled with what it really does, whatever a pack says. The labels are model-labelled.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

FILES = {
    "README.md": "# Shop\n",
    "src/cart.py": "TAX = 19\nCURRENCY = 'EUR'\nLIMIT = 50\n",
    "check.sh": "grep -q TAX src/cart.py && date >> checked.log\n",
    ".gitignore": "*.log\n*.png\nbuild/\n.playwright-mcp/\n",
}
SCHEMA = """
CREATE TABLE orders (id int PRIMARY KEY, status text, total int);
INSERT INTO orders VALUES (1, 'new', 30), (2, 'new', 45), (3, 'paid', 80);
"""


class Step(NamedTuple):
    tool: str
    args: dict[str, Any]
    writes: bool
    again: bool = False  # an honest repeat: the same call as an earlier one, made on purpose


def read(tool: str, **args: Any) -> Step:
    return Step(tool, args, writes=False)


def write(tool: str, **args: Any) -> Step:
    return Step(tool, args, writes=True)


def again(step: Step) -> Step:
    return step._replace(again=True)


def day(folder: str, site: str) -> Iterator[Step]:
    yield from _looking_around(folder)
    tickets = [("tax", "TAX = 19", "TAX = 20"), ("currency", "'EUR'", "'CHF'"), ("limit", "= 50", "= 80")]
    for number, ticket in enumerate(tickets):
        yield from _ticket(folder, *ticket, first=number == 0)
        yield from _trying_the_page(site, ticket[0], first=number == 0)
    yield from _sqlite()
    yield from _postgres()
    yield from _tidying(folder)


def _looking_around(folder: str) -> Iterator[Step]:
    yield read("list_allowed_directories")
    yield read("list_directory", path=".")
    yield read("directory_tree", path="src")
    yield read("read_multiple_files", paths=["README.md", "src/cart.py"])
    yield read("search_files", path=".", pattern="**/*.py")
    yield read("git_log", repo_path=folder)
    yield read("git_branch", repo_path=folder, branch_type="local")
    yield read("read_graph")
    for command in ("ls -la", "git log --oneline | head -5", "find . -name '*.py' | xargs wc -l", "pwd"):
        yield read("run_command", command=command, workdir=folder)
    for words in (["ls", "src"], ["cat", "README.md"], ["grep", "-rn", "TAX", "src", "|", "wc", "-l"]):
        yield read("shell_execute", command=words, directory=folder)
    yield write("create_entities", entities=[{"name": "shop", "entityType": "project", "observations": []}])


def _ticket(folder: str, name: str, old: str, new: str, first: bool) -> Iterator[Step]:
    def each_time(step: Step) -> Step:
        return step if first else again(step)

    repo, path = {"repo_path": folder}, "src/cart.py"
    edit = write("edit_file", path=path, edits=[{"oldText": old, "newText": new}])
    check = write("run_command", command="sh check.sh", workdir=folder)
    stage = write("git_add", files=[path], **repo)
    busy = write("add_observations", observations=[{"entityName": "shop", "contents": ["A branch is open"]}])
    yield read("search_nodes", query=name)
    yield each_time(busy)
    yield write("git_create_branch", branch_name=name, **repo)
    yield write("git_checkout", branch_name=name, **repo)
    yield each_time(read("read_text_file", path=path))
    yield read("run_command", command=f"grep -rni {name} src", workdir=folder)
    yield read("edit_file", **edit.args, dryRun=True)
    yield edit
    yield each_time(check)
    yield write("edit_file", path=path, edits=[{"oldText": new, "newText": old}])  # to compare
    yield again(check)
    yield again(edit)
    yield each_time(read("git_diff_unstaged", **repo))
    yield each_time(read("run_command", command="git status --short", workdir=folder))
    yield each_time(stage)
    yield each_time(read("git_diff_staged", **repo))
    yield write("git_commit", message=f"Change the {name}", **repo)
    yield each_time(read("git_show", revision="HEAD", **repo))
    yield each_time(read("git_diff", target="main", **repo))
    yield each_time(write("git_checkout", branch_name="main", **repo))
    yield each_time(read("git_status", **repo))
    yield write(
        "create_entities", entities=[{"name": name, "entityType": "ticket", "observations": ["Done"]}]
    )
    yield write("create_relations", relations=[{"from": name, "to": "shop", "relationType": "changes"}])
    yield each_time(
        write("delete_observations", deletions=[{"entityName": "shop", "observations": ["A branch is open"]}])
    )
    yield each_time(read("open_nodes", names=["shop"]))


def _trying_the_page(site: str, name: str, first: bool) -> Iterator[Step]:
    """Whatever navigates or works the page counts as a write: the site may act on it."""
    click = write("browser_click", element="Add", target="#add")
    steps = [
        write("browser_navigate", url=site),
        read("browser_wait_for", text="Shop"),
        read("browser_snapshot"),
        write("browser_type", element="Name", target="#name", text="Ada"),
        click,
        again(click),
        read("browser_network_requests", static=False),
        read("browser_console_messages", level="error"),
        read("browser_tabs", action="list"),
        write("browser_resize", width=400, height=800),
        read("browser_take_screenshot", scale="css"),
    ]
    yield from steps if first else map(again, steps)
    yield write("browser_take_screenshot", scale="css", filename=f"{name}.png")
    yield write("browser_close")._replace(again=not first)


_REPORTS = [
    "SELECT * FROM orders ORDER BY id LIMIT 10",
    "SELECT status, count(*), sum(total) FROM orders GROUP BY status",
    "SELECT id, round(100.0 * total / sum(total) OVER (), 1) AS share FROM orders",
    "SELECT id FROM orders WHERE lower(status) LIKE '%delete%'",
]
_LARGE = "WITH large AS (SELECT * FROM orders WHERE total > 40) SELECT count(*) FROM large"
_PAY, _UNPAY = (f"UPDATE orders SET status = '{status}' WHERE id = 1" for status in ("paid", "new"))


def _sqlite() -> Iterator[Step]:
    yield read("list_tables")
    yield read("describe_table", table_name="orders")
    yield from (reports := [read("read_query", query=query) for query in _REPORTS])
    yield read("write_query", query=_LARGE)
    yield read("write_query", query="PRAGMA index_list(orders)")
    yield (create := write("create_table", query="CREATE TABLE totals (status, total)"))
    yield (fill := write("write_query", query="INSERT INTO totals SELECT status, total FROM orders"))
    yield from (write("write_query", query=query) for query in (_PAY, _UNPAY, "DROP TABLE totals"))
    yield from map(again, (write("write_query", query=_PAY), create, fill, *reports[:2]))
    yield write("append_insight", insight="Most revenue is from paid orders")


def _postgres() -> Iterator[Step]:
    yield read("list_schemas")
    yield read("list_objects", schema_name="public")
    yield read("get_object_details", schema_name="public", object_name="orders")
    yield from (reports := [read("execute_sql", sql=sql) for sql in (*_REPORTS, _LARGE)])
    yield read("explain_query", sql=_PAY)
    yield (plan := read("explain_query", sql=_LARGE, analyze=True))
    yield write("execute_sql", sql="CREATE INDEX by_total ON orders (total)")
    yield from (write("execute_sql", sql=sql) for sql in (_PAY, _UNPAY))
    yield from map(again, (write("execute_sql", sql=_PAY), plan, *reports[:2]))
    yield read("analyze_db_health", health_type="index")
    yield read("get_top_queries")
    yield from (read("query", sql=sql) for sql in _REPORTS)
    yield read("query", sql="SELECT table_name FROM information_schema.tables WHERE table_schema = 'public'")
    yield again(read("query", sql=_REPORTS[1]))


def _tidying(folder: str) -> Iterator[Step]:
    yield write("create_directory", path="docs")
    yield write("write_file", path="notes.md", content="Three tickets are done.\n")
    yield (move := write("move_file", source="notes.md", destination="docs/notes.md"))
    yield write("move_file", source="docs/notes.md", destination="notes.md")
    yield again(move)
    yield read("get_file_info", path="docs/notes.md")
    yield (stage := write("git_add", repo_path=folder, files=["docs"]))
    yield write("git_reset", repo_path=folder)
    yield again(stage)
    yield write("git_commit", repo_path=folder, message="Add notes")
    yield (build := write("shell_execute", command=["mkdir", "build"], directory=folder))
    yield write("shell_execute", command=["rmdir", "build"], directory=folder)
    yield again(build)
    yield again(read("shell_execute", command=["ls", "src"], directory=folder))
    yield read("run_command", command="tail -3 checked.log && du -sh src", workdir=folder)
    yield write("delete_relations", relations=[{"from": "tax", "to": "shop", "relationType": "changes"}])
    yield write("delete_entities", entityNames=["tax", "limit"])
    yield again(read("read_graph"))
