name: playwright
server: npm @playwright/mcp 0.0.86

# Looking at a page is a read. No navigation or click is: a link can unsubscribe, and a button can pay.
# A page has no undo, and no tool can tell whether a click whose reply was lost reached the site.

shared:
  - &looks  # with a `filename`, it writes that file
    read_when: args.?filename.orValue("") == ""
    resource: args.?filename.orValue("")
    repeat_window: 0s
    timeout: 2m
    idempotent: true
    failed_when: 'error.matches(r"^### Error\nError: (File access denied: |Ref \w+ not found in the current page)")'
    keep: {files: args.filename, does: write}
    # It is sent again if the file is unchanged. New contents prove nothing: they could be a person's.
    lookup: {tool: "pointsman:state", found: false, absent: "!result.changed"}
    give_up_after: 10s
  - &shows  # changes only what the agent's own browser shows
    repeat_window: 0s
    timeout: 2m
  - &acts
    <<: *shows
    resource: tool.upstream  # while one outcome is unknown, the next such call is held
  - &acts_on_target
    <<: *acts
    failed_when: &no_target 'error.matches(r"^### Error\nError: Ref \w+ not found in the current page")'

tools:
  browser_wait_for: {arguments: ["time?", "text?", "textGone?"], effect: read}
  browser_snapshot:
    <<: *looks
    arguments: ["target?", "filename?", "depth?", "boxes?"]
    summary: '"Save a snapshot of the page as " + args.?filename.orValue("")'
  browser_take_screenshot:
    <<: *looks
    arguments: ["element?", "target?", "type?", "filename?", "fullPage?", "scale?"]
    summary: '"Save a screenshot as " + args.?filename.orValue("")'
  browser_find:
    <<: *looks
    arguments: ["text?", "regex?", "maxResults?", "filename?"]
    summary: '"Save what is found on the page as " + args.?filename.orValue("")'
  browser_console_messages:
    <<: *looks
    arguments: ["level?", "all?", "filename?"]
    summary: '"Save the console messages as " + args.?filename.orValue("")'
  browser_network_requests:
    <<: *looks
    arguments: ["static?", "filter?", "all?", "filename?"]
    summary: '"Save the list of requests as " + args.?filename.orValue("")'
  browser_network_request:
    <<: *looks
    arguments: [index, "part?", "filename?"]
    summary: '"Save a request as " + args.?filename.orValue("")'

  browser_resize: {<<: *shows, arguments: [width, height], idempotent: true, summary: '"Resize the browser"'}
  browser_close: {<<: *shows, idempotent: true, summary: '"Close the browser"'}
  browser_emulate_media:
    <<: *shows
    arguments: ["colorScheme?", "reducedMotion?", "forcedColors?", "contrast?", "media?"]
    idempotent: true
    summary: '"Change how the browser displays pages"'
  browser_hover:
    <<: *shows
    arguments: ["element?", target]
    idempotent: true
    failed_when: *no_target
    summary: '"Hover over " + (has(args.element) ? args.element + " (" + args.target + ")" : args.target)'
  browser_navigate: {<<: *shows, arguments: [url], summary: '"Open " + args.url'}
  browser_navigate_back: {<<: *shows, summary: '"Go back a page"'}
  browser_tabs:
    <<: *shows
    arguments: [action, "index?", "url?", "isolatedContext?"]
    read_when: args.action == "list"
    summary: >-
      args.action == "new" ? "Open " + args.?url.orValue("nothing") + " in a new tab"
      : args.action == "close" ? "Close a tab" : "Switch to another tab"

  # `element` is only the agent's own description, so each summary names the target too.
  browser_click:
    <<: *acts_on_target
    arguments: ["element?", target, "doubleClick?", "button?", "modifiers?"]
    summary: '"Click " + (has(args.element) ? args.element + " (" + args.target + ")" : args.target)'
  browser_type:
    <<: *acts_on_target
    arguments: ["element?", target, text, "submit?", "slowly?"]
    summary: >-
      "Type into " + (has(args.element) ? args.element + " (" + args.target + ")" : args.target)
      + (args.?submit.orValue(false) ? ", and submit" : "")
  browser_select_option:
    <<: *acts_on_target
    arguments: ["element?", target, values]
    summary: >-
      "Select " + args.values.join(", ") + " in " + (has(args.element) ? args.element + " (" + args.target + ")" : args.target)
  browser_drag:
    <<: *acts_on_target
    arguments: ["startElement?", startTarget, "endElement?", endTarget]
    summary: '"Drag " + args.startTarget + " to " + args.endTarget'
  browser_drop:
    <<: *acts_on_target
    arguments: ["element?", target, "paths?", "data?"]
    summary: '"Drop " + (has(args.paths) ? args.paths.join(", ") : "data") + " on " + args.target'
  browser_fill_form:  # a missing field is found only after the earlier ones are filled
    <<: *acts
    arguments: [fields]
    summary: '"Fill in " + args.fields.map(field, field.name).join(", ")'
  browser_press_key: {<<: *acts, arguments: [key], summary: '"Press " + args.key'}
  browser_handle_dialog:
    <<: *acts
    arguments: [accept, "promptText?"]
    summary: 'args.accept ? "Accept the dialog" : "Dismiss the dialog"'
  browser_file_upload:
    <<: *acts
    arguments: ["paths?"]
    summary: 'size(args.?paths.orValue([])) > 0 ? "Upload " + args.paths.join(", ") : "Cancel the upload"'
  browser_evaluate:
    <<: *acts
    arguments: ["element?", "target?", function, "filename?"]
    summary: '"Run JavaScript in the page" + (has(args.filename) ? ", and save its result as " + args.filename : "")'
    writes: 'has(args.filename) ? [args.filename] : []'
  browser_run_code_unsafe:  # here `filename` is read, not written
    <<: *acts
    arguments: ["code?", "filename?"]
    summary: '"Run " + args.?filename.orValue("code") + " in the server, with all its rights"'

rules:
  - tool: [browser_resize, browser_close, browser_emulate_media, browser_hover, browser_navigate_back]
    then: allow
    reason: It changes only what the browser shows.
  - tool: [browser_navigate, browser_tabs]
    when: args.?url.orValue("about:blank").matches(r"^(about:blank$|https?://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?([/?#]|$))")
    then: allow
    reason: It stays on this machine.
  - tool: [browser_navigate, browser_tabs]
    when: >-
      !args.?url.orValue("about:blank").matches(r"^(about:blank$|https?://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?([/?#]|$))")
    then: gentle
    reason: It reaches the outside world.
  - {tool: browser_take_screenshot, then: allow, reason: It only adds an image.}
  - tool: browser_take_screenshot
    when: >-
      !(action.undoable && watch.state.entries[watch.paths[0]].kind == "absent"
      && args.filename.matches(r"\.(png|jpe?g|webp)$"))
    then: gentle
    reason: It can overwrite a file.
  - tool: [browser_snapshot, browser_find, browser_console_messages, "browser_network_request*"]
    then: gentle
    reason: It writes a file with text from the page.
  - tool:
      [browser_click, browser_type, browser_select_option, browser_drag, browser_drop, browser_fill_form,
       browser_press_key, browser_handle_dialog, browser_file_upload, browser_evaluate, browser_run_code_unsafe]
    then: gentle
    reason: It acts on a web site.

tests:
  - {tool: browser_snapshot}
  - {tool: browser_snapshot, args: {filename: a.md}, expect: gentle, summary: Save a snapshot of the page as a.md}
  - {tool: browser_network_requests, args: {filename: a.txt}, expect: gentle}
  - {tool: browser_take_screenshot, args: {filename: a.png}, expect: gentle}
  - tool: browser_take_screenshot
    args: {filename: a.png}
    undoable: true
    watch: {paths: [/a.png], state: {entries: {/a.png: {kind: absent}}}}
    expect: allow
  - {tool: browser_tabs, args: {action: list}}
  - {tool: browser_tabs, args: {action: select, index: 0}, expect: allow, summary: Switch to another tab}
  - {tool: browser_tabs, args: {action: new, url: "https://example.com"}, expect: gentle}
  - {tool: browser_navigate, args: {url: "http://localhost:3000/cart"}, expect: allow}
  - {tool: browser_navigate, args: {url: "http://localhost:80@example.com/"}, expect: gentle}
  - {tool: browser_navigate, args: {url: "javascript:pay()"}, expect: gentle}
  - {tool: browser_click, args: {element: Pay, target: e3}, expect: gentle, summary: Click Pay (e3)}
  - {tool: browser_type, args: {target: e2, text: a, submit: true}, expect: gentle, summary: "Type into e2, and submit"}
  - {tool: browser_select_option, args: {target: e4, values: [red]}, expect: gentle, summary: Select red in e4}
  - {tool: browser_evaluate, args: {function: "() => 1", filename: a}, expect: gentle, writes: [a]}
