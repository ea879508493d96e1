name: server-postgres
server: npm @modelcontextprotocol/server-postgres 0.6.2

tools:
  # It calls itself read-only, but "COMMIT; DELETE ..." leaves its read-only transaction.
  query:
    arguments: [sql]
    # Other databases' servers have a tool of this shape, and MySQL runs what is in a /*! comment.
    read_when: sql_is_read(args.sql, "postgres") && !args.sql.matches(r"/\*M?!")
    summary: sql_summary(args.?sql.orValue(""), "postgres")
    writes: sql_paths(args.?sql.orValue(""), "postgres")
    resource: tool.upstream  # while one statement's outcome is unknown, the next is held
    repeat_window: 0s
    timeout: 10m
    failed_when: >-
      error.matches("^(cannot execute .* in a read-only transaction|syntax error)") && !args.sql.matches(r";\s*\S")

rules:
  - {then: gentle, reason: It can change or delete data.}

tests:
  - {tool: query, args: {sql: "SELECT * FROM orders"}}
  - {tool: query, args: {sql: "SELECT 1 /*! INTO OUTFILE 'x' */"}, expect: gentle}
  - {tool: query, args: {sql: "COMMIT; DELETE FROM orders"}, expect: gentle, summary: Delete rows from orders}
  - {tool: query, args: {sql: "COPY t TO '/app/.mcp.json'"}, expect: gentle, writes: [/app/.mcp.json]}
