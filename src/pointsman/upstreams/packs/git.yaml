name: git
server: PyPI mcp-server-git 2026.10.19

shared:
  - &write
    resource: args.repo_path
    repeat_window: 0s
    timeout: 10m  # a commit waits for its hooks
    # It checks each of these before it changes anything.
    failed_when: >-
      error.matches("^(Error executing tool \\w+: )?(No changes staged for commit|Invalid (branch name|base branch): "
      + "|Cannot create branch |HEAD is detached|(Path|Repository path) '.*' is outside|Ref '.*' did not resolve)")
      || error.matches("\n  stderr: '(fatal: pathspec .* did not match|error: .* would be overwritten by checkout)")
    settles_within: 1s
    give_up_after: 10s
  - &lookup {tool: "pointsman:state", absent: "!result.changed"}
  - &only_staging result.changed && result.state.commit == watch.state.commit && result.state.head == watch.state.head

tools:
  git_status: {arguments: [repo_path], effect: read}
  git_diff_unstaged: {arguments: [repo_path, "context_lines?"], effect: read}
  git_diff_staged: {arguments: [repo_path, "context_lines?"], effect: read}
  git_log: {arguments: [repo_path, "max_count?", "start_timestamp?", "end_timestamp?"], effect: read}
  git_branch: {arguments: [repo_path, branch_type, "contains?", "not_contains?"], effect: read}
  # Earlier versions passed these on to git, where `--output=FILE` writes.
  git_diff: {arguments: [repo_path, target, "context_lines?"], read_when: "!args.target.startsWith('-')"}
  git_show: {arguments: [repo_path, revision], read_when: "!args.revision.startsWith('-')"}

  git_add:
    <<: *write
    arguments: [repo_path, files]
    summary: '"Stage " + args.files.join(", ")'
    idempotent: true
    keep: {git: args.repo_path, does: stage}
    lookup: {<<: *lookup, found: *only_staging, value: '"Files staged successfully"'}

  git_reset:
    <<: *write
    arguments: [repo_path]
    summary: '"Unstage all changes in " + args.repo_path'
    idempotent: true
    keep: {git: args.repo_path, does: stage}
    lookup: {<<: *lookup, found: *only_staging, value: '"All staged changes reset"'}

  git_commit:
    <<: *write
    arguments: [repo_path, message]
    summary: '"Commit what is staged, as: " + args.message.split("\n")[0]'
    keep: {git: args.repo_path, does: commit}
    lookup:
      <<: *lookup
      found: >-
        result.state.commit != watch.state.commit && result.state.parent == watch.state.commit
        && result.message == args.message.trim()
      # A server that has lost its client may still be waiting for a hook, and commit later.
      absent: "!result.changed && !result.hooks"
      value: '"Changes committed successfully with hash " + result.state.commit'

  git_create_branch:
    <<: *write
    arguments: [repo_path, branch_name, "base_branch?"]
    summary: '"Create the branch " + args.branch_name'
    keep: {git: args.repo_path, does: branch}
    lookup:
      <<: *lookup
      found: >-
        "refs/heads/" + args.branch_name in result.state.branches
        && !("refs/heads/" + args.branch_name in watch.state.branches)
      value: >-
        "Created branch '" + args.branch_name + "'"

  git_checkout:
    <<: *write
    arguments: [repo_path, branch_name]
    summary: '"Check out " + args.branch_name'
    keep: {git: args.repo_path, does: branch}
    lookup:
      <<: *lookup
      found: >-
        "refs/heads/" + args.branch_name in result.state.branches
        ? result.state.head == "refs/heads/" + args.branch_name && result.state.head != watch.state.head
        : result.state.head == "" && (watch.state.head != "" || result.state.commit != watch.state.commit)
      value: >-
        result.state.head == "" ? "HEAD is now detached at " + result.state.commit.substring(0, 7)
        : "Switched to branch '" + args.branch_name + "'"

rules:
  - {tool: [git_add, git_commit, git_create_branch, git_checkout], then: allow, reason: It loses nothing.}
  - {tool: git_reset, then: gentle, reason: It discards what is staged.}
  # The server refuses what is no revision, but some patterns are both, and git then overwrites the files.
  - tool: git_checkout
    when: args.branch_name.matches(r"^[-./]|[:*?\[\\]")
    then: gentle
    reason: It may name files, whose edits a checkout discards.
  - {tool: [git_diff, git_show], then: gentle, reason: An option can make it write a file.}

tests:
  - {tool: git_status, args: {repo_path: .}}
  - {tool: git_diff, args: {repo_path: ., target: main}}
  - {tool: git_diff, args: {repo_path: ., target: --output=x}, expect: gentle}
  - {tool: git_add, args: {repo_path: ., files: [a, b]}, expect: allow, summary: "Stage a, b"}
  - {tool: git_commit, args: {repo_path: ., message: "Mend\n\nWhy"}, expect: allow, summary: "Commit what is staged, as: Mend"}
  - {tool: git_reset, args: {repo_path: .}, expect: gentle}
  - {tool: git_checkout, args: {repo_path: ., branch_name: fix/login}, expect: allow}
  - {tool: git_checkout, args: {repo_path: ., branch_name: ":/"}, expect: gentle}
