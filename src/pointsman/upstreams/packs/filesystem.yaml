name: filesystem
server: npm @modelcontextprotocol/server-filesystem 2026.8.31

shared:
  - &folders
    tool: list_allowed_directories
    value: result.content.split("\n").filter(line, line != "Allowed directories:")
  - &write
    repeat_window: 0s
    # It checks each of these before it changes anything.
    failed_when: >-
      error.matches("^(Access denied - |Parent directory does not exist|Ambiguous Unicode path|ENOENT: )")
      || error.matches("^(Destination already exists|Could not find exact match for edit|(EISDIR|ENOTDIR|EEXIST): )")
      || error.matches("^(EINVAL|EXDEV): .*, rename ")
    settles_within: 1s
    give_up_after: 10s
  - &lookup {tool: "pointsman:state", found: result.as_expected, absent: "!result.changed"}

tools:
  read_file: {arguments: [path, "tail?", "head?"], effect: read}
  read_text_file: {arguments: [path, "tail?", "head?"], effect: read}
  read_media_file: {arguments: [path], effect: read}
  read_multiple_files: {arguments: [paths], effect: read}
  list_directory: {arguments: [path], effect: read}
  list_directory_with_sizes: {arguments: [path, "sortBy?"], effect: read}
  directory_tree: {arguments: [path, "excludePatterns?"], effect: read}
  search_files: {arguments: [path, pattern, "excludePatterns?"], effect: read}
  get_file_info: {arguments: [path], effect: read}
  list_allowed_directories: {effect: read}

  write_file:
    <<: *write
    arguments: [path, content]
    summary: '"Write " + args.path'
    resource: args.path
    keep: {files: args.path, folders: *folders, does: write, content: args.content}
    lookup: {<<: *lookup, value: '{"content": "Successfully wrote to " + args.path}'}

  edit_file:
    <<: *write
    arguments: [path, edits, "dryRun?"]
    read_when: args.?dryRun.orValue(false) == true
    summary: '"Edit " + args.path'
    resource: args.path
    keep:
      files: args.path
      folders: *folders
      does: write
      edits: 'args.edits.map(edit, {"old": edit.oldText, "new": edit.newText})'
      unix_line_ends: true
    lookup: {<<: *lookup, value: '{"content": "Successfully edited " + args.path}'}

  create_directory:
    <<: *write
    arguments: [path]
    summary: '"Create the folder " + args.path'
    resource: args.path
    idempotent: true
    keep: {files: args.path, folders: *folders, does: make_folder}
    lookup: {<<: *lookup, value: '{"content": "Successfully created directory " + args.path}'}

  move_file:
    <<: *write
    arguments: [source, destination]
    summary: '"Move " + args.source + " to " + args.destination'
    resource: args.source
    keep: {files: [args.source, args.destination], folders: *folders, does: move}
    lookup: {<<: *lookup, value: '{"content": "Successfully moved " + args.source + " to " + args.destination}'}

rules:
  - {tool: create_directory, then: allow, reason: It only adds a folder.}
  - {tool: [write_file, edit_file], then: gentle, reason: It can overwrite a file.}
  - {tool: move_file, then: gentle, reason: It moves a file or a folder.}

tests:
  - {tool: read_text_file, args: {path: a.txt}}
  - {tool: edit_file, args: {path: a.txt, edits: [], dryRun: true}}
  - {tool: edit_file, args: {path: a.txt, edits: [], dryRun: false}, expect: gentle, summary: Edit a.txt}
  - {tool: write_file, args: {path: a.txt, content: ""}, expect: gentle, summary: Write a.txt}
  - {tool: move_file, args: {source: a, destination: b}, expect: gentle, summary: Move a to b}
  - {tool: create_directory, args: {path: docs}, expect: allow}
