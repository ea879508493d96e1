name: server-commands
server: npm mcp-server-commands 0.5.0

tools:
  run_command:
    arguments: [command, "workdir?", "stdin?"]
    read_when: shell_is_read(args.command)
    summary: '"Run " + args.command + (has(args.workdir) ? " in " + args.workdir : "")'
    # What a shell gets as its input is a script too.
    writes: >-
      shell_paths(args.command + (args.command.matches(r"\b(ba|da|fi|k|z)?sh\b") ? "\n" + args.?stdin.orValue("") : ""),
      args.?workdir.orValue(""))
    resource: tool.upstream  # while one command's outcome is unknown, the next is held
    repeat_window: 0s
    timeout: 1h
    # The folder is missing. An exit status proves nothing: the command may have done half its work.
    failed_when: error.matches(r"^spawn \S+ ENOENT$")

rules:
  - {then: gentle, reason: The command is not certainly a read.}

tests:
  - {tool: run_command, args: {command: "git log -3 | head"}}
  - {tool: run_command, args: {command: "ls > list"}, expect: gentle, summary: Run ls > list, writes: [list]}
  - {tool: run_command, args: {command: "echo $(rm a)"}, expect: gentle}
  - {tool: run_command, args: {command: make, workdir: app}, expect: gentle, summary: Run make in app}
  - {tool: run_command, args: {command: rm settings.json, workdir: .claude}, expect: gentle, writes: [.claude/settings.json]}
  - {tool: run_command, args: {command: cd .claude && rm settings.json}, expect: gentle, writes: [.claude/settings.json]}
  - {tool: run_command, args: {command: sh, stdin: rm $HOME/x}, expect: gentle, writes: [~/x]}
