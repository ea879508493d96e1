name: shell-server
server: PyPI mcp-shell-server 1.1.14

tools:
  shell_execute:
    arguments: [command, "stdin?", "directory?", "timeout?"]
    # Earlier versions took "ls|" for a pipe, and trimmed each word.
    read_when: >-
      shell_is_read(shell_join(args.command)) && shell_is_read(shell_join(args.command.map(word, word.trim())))
      && !args.command.exists(word, word != "|" && word.endsWith("|"))
    summary: '"Run " + shell_join(args.command) + (has(args.directory) ? " in " + args.directory : "")'
    # What a shell gets as its input is a script too.
    writes: >-
      shell_paths(shell_join(args.command)
      + (args.command.exists(word, word.matches(r"\b(ba|da|fi|k|z)?sh$")) ? "\n" + args.?stdin.orValue("") : ""),
      args.?directory.orValue(""))
    resource: tool.upstream  # while one command's outcome is unknown, the next is held
    repeat_window: 0s
    timeout: 1h
    # It checks these before it runs anything. An exit status or a timeout proves nothing.
    failed_when: >-
      error.matches("^Error executing command: (Command not allowed|Directory does not exist|Unexpected shell operator): ")

rules:
  - {then: gentle, reason: The command is not certainly a read.}

tests:
  - {tool: shell_execute, args: {command: [grep, -r, "a > b", ., "|", wc, -l]}}
  - {tool: shell_execute, args: {command: [echo, hi, ">", out]}, expect: gentle, summary: Run echo hi > out}
  - {tool: shell_execute, args: {command: [echo, "hi|", touch, a]}, expect: gentle}
  - {tool: shell_execute, args: {command: [sort, " -o", a]}, expect: gentle}
  - {tool: shell_execute, args: {command: [rm, config], directory: .git}, expect: gentle, writes: [.git/config]}
