name: memory
server: npm @modelcontextprotocol/server-memory 2026.8.31

# Each watch holds only what its undo would touch, in an order that other undos do not disturb.
# All read the whole graph, so that `leaves` can carry one reading through a rewind of any of them.
# `[VALUE].map(name, ...)[0]` gives VALUE a name.

shared:
  - &write
    repeat_window: 0s
    idempotent: true  # a create skips what exists, and a delete what does not
    settles_within: 1s
    give_up_after: 10s

tools:
  read_graph: {effect: read}
  search_nodes: {arguments: [query], effect: read}
  open_nodes: {arguments: [names], effect: read}

  create_entities:
    <<: *write
    arguments: [entities]
    summary: '"Remember " + args.entities.map(e, e.name).join(", ")'
    # An entity that is not as the call gives it was skipped, or has been edited. Only its name is watched.
    watch:
      tool: read_graph
      value: >-
        [having(result.entities, "name", args.entities.map(e, e.name))].map(there,
        [args.entities.map(e, [e.name, e.entityType, sorted(e.observations)])].map(given,
        [there.filter(e, !([e.name, e.entityType, sorted(e.observations)] in given)).map(e, e.name)].map(others,
        [args.entities.map(e, e.name).filter(name, !(name in others))].map(names, {
        "entities": sorted(there.map(e, e.name)),
        "differ": sorted(others),
        "relations": sorted(having(result.relations, "from", names)
        + having(result.relations, "to", names).filter(r, !(r.from in names)))
        })[0])[0])[0])[0]
      leaves: >-
        {"relations": result.relations, "entities": result.entities
        + lacking(args.entities, "name", having(result.entities, "name", args.entities.map(e, e.name)).map(e, e.name))}
    lookup:
      tool: open_nodes
      args: {names: "args.entities.map(e, e.name)"}
      found: >-
        args.entities.all(e, e.name in watch.entities
        || {"name": e.name, "entityType": e.entityType, "observations": e.observations} in result.entities)
      absent: result.entities.all(e, e.name in watch.entities)
      value: '{"entities": result.entities.filter(e, !(e.name in watch.entities))}'
    undo:
      tool: delete_entities
      args: {entityNames: "result.entities.map(e, e.name)"}
      also:  # the delete also takes the relations that named an entity before it existed
        - tool: create_relations
          args: {relations: watch.relations}

  delete_entities:
    <<: *write
    arguments: [entityNames]
    summary: '"Forget " + args.entityNames.join(", ") + ", with all observations and relations"'
    watch:
      tool: read_graph
      value: >-
        {"entities": having(result.entities, "name", args.entityNames),
        "relations": having(result.relations, "from", args.entityNames)
        + having(result.relations, "to", args.entityNames).filter(r, !(r.from in args.entityNames))}
      leaves: >-
        {"entities": lacking(result.entities, "name", args.entityNames),
        "relations": lacking(lacking(result.relations, "from", args.entityNames), "to", args.entityNames)}
    lookup:
      tool: read_graph
      found: >-
        size(having(result.entities, "name", args.entityNames) + having(result.relations, "from", args.entityNames)
        + having(result.relations, "to", args.entityNames)) == 0
      value: '{"success": true, "message": "Entities deleted successfully"}'
    undo:
      tool: create_entities
      args: {entities: watch.entities}
      also:
        - tool: create_relations
          args: {relations: watch.relations}

  create_relations:
    <<: *write
    arguments: [relations]
    summary: '"Remember that " + args.relations.map(r, r.from + " " + r.relationType + " " + r.to).join(", ")'
    watch:
      tool: read_graph
      value: >-
        args.relations.map(r, {"from": r.from, "to": r.to, "relationType": r.relationType})
        .filter(r, r in result.relations)
      leaves: >-
        {"entities": result.entities, "relations": result.relations
        + args.relations.map(r, {"from": r.from, "to": r.to, "relationType": r.relationType})
        .filter(r, !(r in result.relations))}
    lookup:
      tool: read_graph
      found: >-
        args.relations.all(r, {"from": r.from, "to": r.to, "relationType": r.relationType} in result.relations)
      value: >-
        {"relations": args.relations.map(r, {"from": r.from, "to": r.to, "relationType": r.relationType})
        .filter(r, !(r in watch))}
    undo:
      tool: delete_relations
      args: {relations: result.relations}

  delete_relations:
    <<: *write
    arguments: [relations]
    summary: '"Forget that " + args.relations.map(r, r.from + " " + r.relationType + " " + r.to).join(", ")'
    # Whoever deletes an entity deletes its relations too, so none is then put back.
    watch:
      tool: read_graph
      value: >-
        {"entities": sorted(having(result.entities, "name",
        args.relations.map(r, r.from) + args.relations.map(r, r.to)).map(e, e.name)),
        "relations": [args.relations.map(d, {"from": d.from, "to": d.to, "relationType": d.relationType})].map(asked,
        sorted(having(result.relations, "from", asked.map(r, r.from)).filter(r, r in asked)))[0]}
      leaves: >-
        [args.relations.map(d, {"from": d.from, "to": d.to, "relationType": d.relationType})].map(asked,
        [asked.map(r, r.from)].map(names, {"entities": result.entities, "relations":
        lacking(result.relations, "from", names) + having(result.relations, "from", names).filter(r, !(r in asked))
        })[0])[0]
    lookup:
      tool: read_graph
      found: >-
        !args.relations.exists(r, {"from": r.from, "to": r.to, "relationType": r.relationType} in result.relations)
      value: '{"success": true, "message": "Relations deleted successfully"}'
    undo:
      tool: create_relations
      args: {relations: watch.relations}

  add_observations:
    <<: *write
    arguments: [observations]
    summary: '"Remember more about " + args.observations.map(o, o.entityName).join(", ")'
    failed_when: error.matches("(?s)^Entity with name .* not found$")  # it saves only after the whole batch
    watch:
      tool: read_graph
      value: >-
        args.observations.map(o, [having(result.entities, "name", [o.entityName])[?0].observations.orValue([])]
        .map(known, {"entityName": o.entityName, "contents": o.contents.filter(text, text in known)})[0])
      leaves: >-
        [args.observations.map(o, o.entityName)].map(names, {"relations": result.relations,
        "entities": lacking(result.entities, "name", names) + having(result.entities, "name", names).map(e,
        {"name": e.name, "entityType": e.entityType, "observations": e.observations
        + joined(having(args.observations, "entityName", [e.name]).map(o, o.contents))
        .filter(text, !(text in e.observations))})})[0]
    lookup:
      tool: open_nodes
      args: {names: "args.observations.map(o, o.entityName)"}
      found: >-
        args.observations.all(o, having(result.entities, "name", [o.entityName])
        .exists(e, o.contents.all(text, text in e.observations)))
      value: >-
        {"results": args.observations.map(o, {"entityName": o.entityName, "addedObservations": o.contents.filter(text,
        !having(watch, "entityName", [o.entityName]).exists(known, text in known.contents))})}
    undo:
      tool: delete_observations
      args:
        deletions: 'result.results.map(o, {"entityName": o.entityName, "observations": o.addedObservations})'

  delete_observations:
    <<: *write
    arguments: [deletions]
    summary: '"Forget observations about " + args.deletions.map(d, d.entityName).join(", ")'
    watch:
      tool: read_graph
      value: >-
        args.deletions.map(d, having(result.entities, "name", [d.entityName])[?0].optMap(e,
        {"entityName": e.name, "contents": e.observations.filter(text, text in d.observations)}))
        .filter(found, found.hasValue()).map(found, found.value())
      leaves: >-
        [args.deletions.map(d, d.entityName)].map(names, {"relations": result.relations,
        "entities": lacking(result.entities, "name", names) + having(result.entities, "name", names).map(e,
        {"name": e.name, "entityType": e.entityType, "observations": e.observations.filter(text,
        !args.deletions.exists(d, d.entityName == e.name && text in d.observations))})})[0]
    lookup:
      tool: open_nodes
      args: {names: "args.deletions.map(d, d.entityName)"}
      found: >-
        !args.deletions.exists(d, having(result.entities, "name", [d.entityName])
        .exists(e, d.observations.exists(text, text in e.observations)))
      value: '{"success": true, "message": "Observations deleted successfully"}'
    undo:
      tool: add_observations
      args: {observations: watch}

rules:
  - {tool: [create_entities, create_relations, add_observations], then: allow, reason: It only adds.}
  - {tool: "delete_*", then: gentle, reason: It deletes from the memory.}

tests:
  - {tool: search_nodes, args: {query: Ada}}
  - tool: create_entities
    args: {entities: [{name: Ada, entityType: person, observations: []}]}
    expect: allow
    summary: Remember Ada
  - tool: create_relations
    args: &relations {relations: [{from: Ada, to: Acme, relationType: works at}]}
    expect: allow
    summary: Remember that Ada works at Acme
  - tool: add_observations
    args: {observations: [{entityName: Ada, contents: [Likes tea]}]}
    expect: allow
    summary: Remember more about Ada
  - tool: delete_entities
    args: {entityNames: [Ada, Acme]}
    expect: gentle
    summary: Forget Ada, Acme, with all observations and relations
  - {tool: delete_relations, args: *relations, expect: gentle, summary: Forget that Ada works at Acme}
  - tool: delete_observations
    args: {deletions: [{entityName: Ada, observations: [Likes tea]}]}
    expect: gentle
    summary: Forget observations about Ada
