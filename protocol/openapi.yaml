openapi: 3.0.3
info:
  title: Berth
  version: "1"
  description: >-
    Linux machines behind HTTP and one WebSocket. A request that needs the guest wakes a sleeping session:
    x-wakes marks the operations that may.
    Every response has an X-Request-Id, and every failure is a problem document. A response that fails after it
    has begun breaks its connection. docs/reference/protocol.md describes the sockets, and
    docs/reference/limits.md every limit.
  license: {name: Apache-2.0}
security:
  - token: []

paths:
  /healthz:
    get:
      operationId: health
      summary: Say that the gateway runs
      security: []
      responses:
        "200": {$ref: "#/components/responses/Text"}
  /readyz:
    get:
      operationId: readiness
      summary: Say whether some vmhost takes new sessions
      description: One whose memory or disk is full takes none.
      security: []
      responses:
        "200": {$ref: "#/components/responses/Text"}
        default: {$ref: "#/components/responses/Problem"}

  /v1/sessions:
    post:
      operationId: createSession
      summary: Create a session, and return it once it can run a command
      parameters:
        - $ref: "#/components/parameters/IdempotencyKey"
        - $ref: "#/components/parameters/Queue"
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/CreateRequest"}
      responses:
        "201":
          description: The session.
          headers:
            Location: {required: true, schema: {type: string}}
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Session"}
        default: {$ref: "#/components/responses/Problem"}
    get:
      operationId: listSessions
      summary: List sessions, newest first
      description: Any parameter `metadata.KEY=VALUE` keeps only the sessions with that entry.
      parameters:
        - $ref: "#/components/parameters/Limit"
        - {name: state, in: query, schema: {type: string, enum: [running, pausing, paused, resuming, crashed]}}
        - $ref: "#/components/parameters/Cursor"
      responses:
        "200":
          description: One page. It may be short or empty and still not be the last.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/SessionList"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sessions/{id}:
    parameters:
      - $ref: "#/components/parameters/Session"
    get:
      operationId: getSession
      summary: Read a session without waking it
      responses:
        "200": {$ref: "#/components/responses/Session"}
        default: {$ref: "#/components/responses/Problem"}
    patch:
      operationId: updateSession
      x-wakes: true
      summary: Change a session's settings, variables and limits; only a restart wakes it
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/UpdateRequest"}
      responses:
        "200": {$ref: "#/components/responses/Session"}
        default: {$ref: "#/components/responses/Problem"}
    delete:
      operationId: deleteSession
      summary: End a session for good
      description: Its processes and their output stay readable for `output_retention`, and then give session_deleted.
      responses:
        "204": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sessions/{id}/pause:
    parameters:
      - $ref: "#/components/parameters/Session"
    post:
      operationId: pauseSession
      summary: Store a session and end its machine
      description: >-
        It waits up to 30 seconds for file transfers under way. If one is still going then, it answers interrupted
        and the session stays awake. An ephemeral session refuses with conflict.
      responses:
        "200": {$ref: "#/components/responses/Session"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sessions/{id}/resume:
    parameters:
      - $ref: "#/components/parameters/Session"
    post:
      operationId: resumeSession
      x-wakes: true
      summary: Wake a paused session, or restore a crashed one in a new generation
      description: >-
        A crashed session comes back with its newest files. If they are newer than its last checkpoint, they are booted
        and its processes are lost. The session's detail says what came back.
      parameters:
        - $ref: "#/components/parameters/Queue"
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/ResumeRequest"}
      responses:
        "200": {$ref: "#/components/responses/Session"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sessions/{id}/restart:
    parameters:
      - $ref: "#/components/parameters/Session"
    post:
      operationId: restartSession
      x-wakes: true
      summary: Boot the files of a running, paused or crashed session afresh, in a new generation
      description: Its files stay, and its processes end. Each request restarts it once more.
      responses:
        "200": {$ref: "#/components/responses/Session"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sessions/{id}/usage:
    parameters:
      - $ref: "#/components/parameters/Session"
    get:
      operationId: getUsage
      summary: Read what a session has used since it was created
      responses:
        "200":
          description: The totals.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Usage"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sessions/{id}/metrics:
    parameters:
      - $ref: "#/components/parameters/Session"
    get:
      operationId: getMetrics
      summary: Read how much CPU, memory and disk a session has used since it last woke
      responses:
        "200":
          description: A sample for every 5 seconds, of an hour at most. A session that sleeps has none.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Metrics"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sessions/{id}/tokens:
    parameters:
      - $ref: "#/components/parameters/Session"
    post:
      operationId: mintToken
      summary: Make a token for this session alone
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/TokenRequest"}
      responses:
        "201":
          description: The token.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Token"}
        default: {$ref: "#/components/responses/Problem"}
    delete:
      operationId: revokeTokens
      summary: Revoke every token and preview link made for the session so far
      responses:
        "204": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sessions/{id}/socket:
    parameters:
      - $ref: "#/components/parameters/Session"
    get:
      operationId: openSocket
      summary: Open the session's WebSocket, with the subprotocol berth.v1
      responses:
        "101": {$ref: "#/components/responses/Socket"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sessions/{id}/terminal:
    parameters:
      - $ref: "#/components/parameters/Session"
    get:
      operationId: openTerminal
      x-wakes: true
      summary: Open a WebSocket that carries one terminal's bare bytes
      parameters:
        - {name: process, in: query, description: The terminal to attach to. Without it a new shell starts., schema: {$ref: "#/components/schemas/Name"}}
        - {name: cols, in: query, schema: {type: integer, minimum: 2, maximum: 1000}}
        - {name: rows, in: query, schema: {type: integer, minimum: 1, maximum: 500}}
      responses:
        "101": {$ref: "#/components/responses/Socket"}
        default: {$ref: "#/components/responses/Problem"}

  /v1/sessions/{id}/processes:
    parameters:
      - $ref: "#/components/parameters/Session"
    post:
      operationId: startProcess
      x-wakes: true
      summary: Start a command, a terminal or a watch
      description: An id that exists returns that process, so a retry starts nothing. Hanging up never kills the process.
      parameters:
        - $ref: "#/components/parameters/Wait"
        - $ref: "#/components/parameters/MaxOutput"
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/ProcessRequest"}
      responses:
        "200":
          description: With wait, the process once it has ended.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Result"}
        "201": {$ref: "#/components/responses/Process"}
        default: {$ref: "#/components/responses/Problem"}
    get:
      operationId: listProcesses
      summary: List processes, oldest first
      parameters:
        - {name: running, in: query, description: Leave out those that have ended., schema: {type: boolean}}
        - {name: guest_pid, in: query, description: "Only those that have, or had, this pid in the guest.", schema: {type: integer, minimum: 0}}
      responses:
        "200":
          description: The processes. A watch token sees only terminals.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/ProcessList"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sessions/{id}/processes/{pid}:
    parameters: &process
      - $ref: "#/components/parameters/Session"
      - $ref: "#/components/parameters/Process"
      - $ref: "#/components/parameters/Generation"
    get:
      operationId: getProcess
      x-wakes: true
      summary: Read a process, or wait for its result
      parameters:
        - $ref: "#/components/parameters/Wait"
        - $ref: "#/components/parameters/MaxOutput"
      responses:
        "200":
          description: The process or, with wait, its result.
          content:
            application/json:
              schema:
                oneOf:
                  - $ref: "#/components/schemas/Process"
                  - $ref: "#/components/schemas/Result"
        default: {$ref: "#/components/responses/Problem"}
  /v1/sessions/{id}/processes/{pid}/output:
    parameters: *process
    get:
      operationId: readOutput
      summary: Read one stream's exact bytes
      parameters:
        - {name: stream, in: query, schema: {type: string, enum: [stdout, stderr], default: stdout}}
        - name: offset
          in: query
          description: Without it, the oldest retained byte. An offset that has left the log gives output_trimmed.
          schema: {$ref: "#/components/schemas/Count"}
        - {name: follow, in: query, description: Go on until the process ends., schema: {type: boolean}}
      responses:
        "200":
          description: The output.
          headers:
            Berth-Offset: {required: true, description: The offset of the first byte., schema: {$ref: "#/components/schemas/Count"}}
            Berth-Generation: {required: true, schema: {type: integer, minimum: 1}}
          content:
            application/octet-stream:
              schema: {$ref: "#/components/schemas/Bytes"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sessions/{id}/processes/{pid}/events:
    parameters: *process
    get:
      operationId: followEvents
      summary: Follow both streams as server-sent events
      parameters:
        - name: Last-Event-ID
          in: header
          description: Resume after this event. Ids are GENERATION:STDOUT:STDERR.
          schema: {type: string, pattern: '^\d+:\d+:\d+$'}
      responses:
        "200":
          description: >-
            Events named stdout, stderr and gap, whose data is an OutputEvent, and last one named exit,
            whose data is a Process. A comment line comes every 15 seconds.
          content:
            text/event-stream:
              schema: {type: string}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sessions/{id}/processes/{pid}/recording:
    parameters: *process
    get:
      operationId: getRecording
      summary: Download a terminal's retained output as an asciicast
      responses:
        "200":
          description: The recording.
          headers:
            Content-Disposition: {required: true, schema: {type: string}}
          content:
            application/x-asciicast:
              schema: {type: string}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sessions/{id}/processes/{pid}/kill:
    parameters: *process
    post:
      operationId: killProcess
      x-wakes: true
      summary: End a process and all its descendants, and wait for that
      responses:
        "200": {$ref: "#/components/responses/Process"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sessions/{id}/processes/{pid}/signal:
    parameters: *process
    post:
      operationId: signalProcess
      x-wakes: true
      summary: Signal a terminal's foreground job or a command's process group, at most once
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/SignalRequest"}
      responses:
        "204": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sessions/{id}/processes/{pid}/resize:
    parameters: *process
    post:
      operationId: resizeTerminal
      summary: Set a terminal's size
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Size"}
      responses:
        "204": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sessions/{id}/processes/{pid}/stdin:
    parameters: *process
    post:
      operationId: writeInput
      x-wakes: true
      summary: Send up to 1 MiB of input
      parameters:
        - {name: close, in: query, description: End a command's input after this., schema: {type: boolean}}
        - {name: writer, in: query, description: "With offset, makes a resend count once.", schema: {$ref: "#/components/schemas/Name"}}
        - {name: offset, in: query, description: How many bytes this writer has sent before., schema: {$ref: "#/components/schemas/Count"}}
      requestBody:
        content:
          application/octet-stream:
            schema: {$ref: "#/components/schemas/Bytes"}
      responses:
        "204": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Problem"}

  /v1/sessions/{id}/code:
    parameters:
      - $ref: "#/components/parameters/Session"
    post:
      operationId: runCode
      x-wakes: true
      summary: Run a cell of code in a context that keeps its variables
      description: >-
        An id that exists answers for that cell, so a retry runs nothing. Hanging up never stops the cell.
        A newline or a comment comes at each heartbeat, so the status may be sent early.
        If the connection breaks, ask again with the same id.
      parameters: &cellAnswer
        - {name: stream, in: query, description: Answer with server-sent events., schema: {type: boolean}}
        - name: max_output
          in: query
          description: Without stream, the most bytes of stdout and of stderr. Longer text is cut to its head and its tail.
          schema: {type: integer, minimum: 0, maximum: 4194304, default: 65536}
        - {name: Last-Event-ID, in: header, description: "With stream, resume after this event.", schema: {type: string, pattern: '^\d+$'}}
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/CodeRequest"}
      responses:
        "200": {$ref: "#/components/responses/Execution"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sessions/{id}/code/{cell}:
    parameters: &cell
      - $ref: "#/components/parameters/Session"
      - {name: cell, in: path, required: true, schema: {$ref: "#/components/schemas/Name"}}
      - $ref: "#/components/parameters/Generation"
    get:
      operationId: getCell
      x-wakes: true
      summary: Wait for a cell that was sent before, or follow it
      parameters: *cellAnswer
      responses:
        "200": {$ref: "#/components/responses/Execution"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sessions/{id}/code/{cell}/interrupt:
    parameters: *cell
    post:
      operationId: interruptCell
      x-wakes: true
      summary: Stop one cell, be it running or waiting, and wait for that
      responses:
        "204": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sessions/{id}/contexts:
    parameters:
      - $ref: "#/components/parameters/Session"
    get:
      operationId: listContexts
      summary: List contexts, oldest first
      responses:
        "200":
          description: The contexts. A language's default is among them once it has been used.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/ContextList"}
        default: {$ref: "#/components/responses/Problem"}
    post:
      operationId: createContext
      x-wakes: true
      summary: Create a context, and wait until its kernel is ready
      description: One that exists with the same settings is returned. With other settings, its name is taken.
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/ContextRequest"}
      responses:
        "201": {$ref: "#/components/responses/CodeContext"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sessions/{id}/contexts/{name}:
    parameters: &context
      - $ref: "#/components/parameters/Session"
      - $ref: "#/components/parameters/Name"
    delete:
      operationId: deleteContext
      x-wakes: true
      summary: End a context's cells and its kernel, and forget it
      responses:
        "204": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sessions/{id}/contexts/{name}/restart:
    parameters: *context
    post:
      operationId: restartContext
      x-wakes: true
      summary: End a context's cells and its kernel, so that its next cell starts without variables
      responses:
        "200": {$ref: "#/components/responses/CodeContext"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sessions/{id}/contexts/{name}/interrupt:
    parameters: *context
    post:
      operationId: interruptContext
      x-wakes: true
      summary: Stop the cells that run or wait in a context, and wait for that
      responses:
        "204": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Problem"}

  /v1/sessions/{id}/files:
    parameters: &file
      - $ref: "#/components/parameters/Session"
      - $ref: "#/components/parameters/Path"
      - $ref: "#/components/parameters/User"
      - $ref: "#/components/parameters/Sudo"
      - $ref: "#/components/parameters/Within"
    get:
      operationId: downloadFile
      x-wakes: true
      summary: Download a file, or one range of it
      parameters:
        - $ref: "#/components/parameters/WithVersion"
        - {name: Range, in: header, description: "One range, such as bytes=0-99. Anything else is ignored.", schema: {type: string}}
      responses:
        "200":
          description: The file.
          headers:
            Berth-File-Mode: {$ref: "#/components/headers/FileMode"}
            Content-Length: {$ref: "#/components/headers/Length"}
            Last-Modified: {required: true, schema: {type: string}}
            Accept-Ranges: {required: true, schema: {type: string, enum: [bytes]}}
            ETag: {$ref: "#/components/headers/FileVersion"}
          content:
            application/octet-stream:
              schema: {$ref: "#/components/schemas/Bytes"}
        "206":
          description: The range.
          headers:
            ETag: {$ref: "#/components/headers/FileVersion"}
            Berth-File-Mode: {$ref: "#/components/headers/FileMode"}
            Content-Length: {$ref: "#/components/headers/Length"}
            Last-Modified: {required: true, schema: {type: string}}
            Content-Range: {required: true, schema: {type: string, pattern: '^bytes \d+-\d+/\d+$'}}
          content:
            application/octet-stream:
              schema: {$ref: "#/components/schemas/Bytes"}
        default: {$ref: "#/components/responses/Problem"}
    put:
      operationId: uploadFile
      x-wakes: true
      summary: Replace or make a file, all at once or not at all
      description: >-
        Makes missing folders, and follows a symbolic link. An existing file keeps its mode and owner; a new one gets 644.
        The answer has the new version. If a condition does not hold, the answer is file_changed and nothing is touched.
        A write with a condition must not be sent again blindly, since it would fail on its own first try.
      parameters:
        - $ref: "#/components/parameters/IfMatch"
        - {name: If-None-Match, in: header, description: Write only if there is no such file., schema: {type: string, enum: ["*"]}}
        - $ref: "#/components/parameters/Mode"
        - {name: attribute, in: query, description: "An extended attribute to set, as user.NAME=VALUE.", schema: {type: array, maxItems: 64, items: {type: string}}}
        - {name: clear_attributes, in: query, description: "First remove those whose names start with this, such as user.app.", schema: {type: string}}
      requestBody:
        content:
          application/octet-stream:
            schema: {$ref: "#/components/schemas/Bytes"}
      responses:
        "200": {$ref: "#/components/responses/FileInfo"}
        default: {$ref: "#/components/responses/Problem"}
    delete:
      operationId: removeFile
      x-wakes: true
      summary: Remove a file, a link or a folder
      parameters:
        - {name: recursive, in: query, description: Remove a folder that is not empty., schema: {type: boolean}}
      responses:
        "204": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sessions/{id}/files/stat:
    parameters: *file
    get:
      operationId: statFile
      x-wakes: true
      summary: Describe a path, without following a final link
      parameters:
        - $ref: "#/components/parameters/WithDetails"
        - $ref: "#/components/parameters/WithVersion"
      responses:
        "200": {$ref: "#/components/responses/FileInfo"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sessions/{id}/files/list:
    parameters: *file
    get:
      operationId: listFolder
      x-wakes: true
      summary: List a folder in order of name
      parameters:
        - {name: recursive, in: query, description: "Also list what its folders hold, each after its folder. Links are not followed.", schema: {type: boolean}}
        - {name: depth, in: query, description: "With recursive, how many levels to list. 1 is the folder alone.", schema: {type: integer, minimum: 1}}
        - $ref: "#/components/parameters/WithDetails"
        - $ref: "#/components/parameters/FilesLimit"
        - $ref: "#/components/parameters/Cursor"
      responses:
        "200": {$ref: "#/components/responses/FileList"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sessions/{id}/files/find:
    parameters: *file
    get:
      operationId: findFiles
      x-wakes: true
      summary: Find the files, folders and links below a folder that match a glob
      parameters:
        - $ref: "#/components/parameters/Glob"
        - $ref: "#/components/parameters/Exclude"
        - $ref: "#/components/parameters/Gitignore"
        - $ref: "#/components/parameters/FilesLimit"
        - $ref: "#/components/parameters/Cursor"
        - $ref: "#/components/parameters/WithDetails"
      responses:
        "200": {$ref: "#/components/responses/FileList"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sessions/{id}/files/search:
    parameters: *file
    get:
      operationId: searchFiles
      x-wakes: true
      summary: Find the lines that hold some text, in a file or below a folder
      description: Binary files are passed over, and so are links below the folder.
      parameters:
        - {name: pattern, in: query, required: true, description: It is matched against each line., schema: {type: string, minLength: 1, maxLength: 1024}}
        - {name: regex, in: query, description: "The pattern is in RE2's syntax, not literal text.", schema: {type: boolean}}
        - {name: ignore_case, in: query, schema: {type: boolean}}
        - {name: context, in: query, description: How many lines to give before and after each match., schema: {type: integer, minimum: 0, maximum: 10}}
        - $ref: "#/components/parameters/Glob"
        - $ref: "#/components/parameters/Exclude"
        - $ref: "#/components/parameters/Gitignore"
        - {name: limit, in: query, description: The most matches., schema: {type: integer, minimum: 1, maximum: 1000, default: 100}}
        - $ref: "#/components/parameters/Cursor"
      responses:
        "200":
          description: The matches, in the order of a recursive list.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/SearchResult"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sessions/{id}/files/edit:
    parameters: *file
    post:
      operationId: editFile
      x-wakes: true
      summary: Replace exact text that occurs once in a file
      description: >-
        Otherwise the answer is no_match or many_matches, and nothing is touched. The file keeps its mode, owner, links,
        encoding and line endings. The answer has the new version. An edit must not be sent again blindly.
      parameters:
        - $ref: "#/components/parameters/IfMatch"
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/FileEdit"}
      responses:
        "200": {$ref: "#/components/responses/FileInfo"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sessions/{id}/files/mkdir:
    parameters: *file
    post:
      operationId: makeFolder
      x-wakes: true
      summary: Make a folder and its parents, unless they exist
      description: A folder that exists keeps its mode.
      parameters:
        - $ref: "#/components/parameters/WithDetails"
        - $ref: "#/components/parameters/Mode"
      responses:
        "200": {$ref: "#/components/responses/FileInfo"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sessions/{id}/files/move:
    parameters: *file
    post:
      operationId: moveFile
      x-wakes: true
      summary: Move a file or a folder, replacing a file
      parameters:
        - {name: to, in: query, required: true, schema: {$ref: "#/components/schemas/Path"}}
        - $ref: "#/components/parameters/WithDetails"
      responses:
        "200": {$ref: "#/components/responses/FileInfo"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sessions/{id}/files/archive:
    parameters: *file
    get:
      operationId: downloadArchive
      x-wakes: true
      summary: Download a folder's contents as a tar
      description: >-
        What cannot be read is left out, and the tar is whole. It then ends with one more plain file, .berth-skipped.json, whose
        PAX record "comment" is "berth:skipped", and which holds a SkippedFiles. Know it by that record, not by its name.
        The SDKs do not write it: they write the rest, then fail with the first entry's code, and name the files.
      parameters:
        - $ref: "#/components/parameters/Exclude"
        - {name: gitignore, in: query, description: "Leave out .git, and what .gitignore files name.", schema: {type: boolean, default: false}}
      responses:
        "200":
          description: The tar.
          content:
            application/x-tar:
              schema: {$ref: "#/components/schemas/Bytes"}
        default: {$ref: "#/components/responses/Problem"}
    put:
      operationId: uploadArchive
      x-wakes: true
      summary: Unpack a tar or a tar.gz into a folder, which is made if it is missing
      requestBody:
        required: true
        content:
          application/x-tar:
            schema: {$ref: "#/components/schemas/Bytes"}
          application/gzip:
            schema: {$ref: "#/components/schemas/Bytes"}
      responses:
        "204": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Problem"}

  /v1/sessions/{id}/previews:
    parameters:
      - $ref: "#/components/parameters/Session"
    post:
      operationId: createPreview
      summary: Make a link to one port, without waking the session
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/PreviewRequest"}
      responses:
        "201":
          description: The link.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Preview"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sessions/{id}/ports:
    parameters:
      - $ref: "#/components/parameters/Session"
    get:
      operationId: listPorts
      x-wakes: true
      summary: List the ports on which the guest listens, or wait for one
      description: Only a wait wakes the session. One that runs out of time is port_closed.
      parameters:
        - {name: wait, in: query, description: Answer once this port listens., schema: {$ref: "#/components/schemas/Port"}}
        - {name: timeout, in: query, description: "Of the wait: 30s unless given, and at most 10m.", schema: {type: string}}
      responses:
        "200":
          description: The ports, lowest first.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/PortList"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sessions/{id}/ports/{port}:
    parameters:
      - $ref: "#/components/parameters/Session"
      - {name: port, in: path, required: true, schema: {$ref: "#/components/schemas/Port"}}
    get:
      operationId: openPort
      x-wakes: true
      summary: Open a WebSocket that is one TCP connection to the guest
      description: The subprotocol berth.port may be offered. An empty binary message is a half close, and an empty text message a heartbeat.
      responses:
        "101": {$ref: "#/components/responses/Socket"}
        default: {$ref: "#/components/responses/Problem"}

  /v1/sessions/{id}/fork:
    parameters:
      - $ref: "#/components/parameters/Session"
    post:
      operationId: forkSession
      summary: Make a session that goes on from this instant
      parameters:
        - $ref: "#/components/parameters/IdempotencyKey"
        - $ref: "#/components/parameters/Queue"
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/ForkRequest"}
      responses:
        "201":
          description: The fork. One for which there is no room is paused.
          headers:
            Location: {required: true, schema: {type: string}}
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Session"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sessions/{id}/forks:
    parameters:
      - $ref: "#/components/parameters/Session"
    post:
      operationId: forkSessions
      summary: Make several forks of one instant
      description: If it fails part of the way, the forks so far stay. Repeat it with the same key for the rest.
      parameters:
        - $ref: "#/components/parameters/IdempotencyKey"
        - $ref: "#/components/parameters/Queue"
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/ForkRequest"}
      responses:
        "201":
          description: All the forks.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/SessionList"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sessions/{id}/snapshots:
    parameters:
      - $ref: "#/components/parameters/Session"
    post:
      operationId: createSnapshot
      summary: Keep this instant under a name
      parameters:
        - $ref: "#/components/parameters/IdempotencyKey"
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/SnapshotRequest"}
      responses:
        "201": {$ref: "#/components/responses/Snapshot"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sessions/{id}/rollback:
    parameters:
      - $ref: "#/components/parameters/Session"
    post:
      operationId: rollbackSession
      x-wakes: true
      summary: Take a session back to one of its own snapshots, in a new generation
      description: A snapshot that is files_only is booted.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/RollbackRequest"}
      responses:
        "200": {$ref: "#/components/responses/Session"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sessions/{id}/rescue:
    parameters:
      - $ref: "#/components/parameters/Session"
    post:
      operationId: rescueSession
      x-wakes: true
      summary: Boot the stored disk of a paused or crashed session, without its memory
      description: A session that runs refuses with conflict. restartSession takes that too.
      responses:
        "200": {$ref: "#/components/responses/Session"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/snapshots:
    get:
      operationId: listSnapshots
      summary: List snapshots in order of name
      parameters:
        - {name: session, in: query, description: Only those taken of this session., schema: {$ref: "#/components/schemas/Name"}}
        - $ref: "#/components/parameters/Limit"
        - $ref: "#/components/parameters/Cursor"
      responses:
        "200":
          description: One page. It may be short or empty and still not be the last.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/SnapshotList"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/snapshots/{name}:
    parameters:
      - $ref: "#/components/parameters/Name"
    get:
      operationId: getSnapshot
      summary: Read a snapshot
      responses:
        "200": {$ref: "#/components/responses/Snapshot"}
        default: {$ref: "#/components/responses/Problem"}
    delete:
      operationId: deleteSnapshot
      summary: Delete a snapshot. Sessions that came from it go on working
      responses:
        "204": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Problem"}

  /v1/volumes:
    post:
      operationId: createVolume
      summary: Make an empty volume
      parameters:
        - $ref: "#/components/parameters/IdempotencyKey"
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/VolumeRequest"}
      responses:
        "201": {$ref: "#/components/responses/NewVolume"}
        default: {$ref: "#/components/responses/Problem"}
    get:
      operationId: listVolumes
      summary: List the volumes that the caller may see, in order of name
      responses:
        "200":
          description: All of them.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/VolumeList"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/volumes/{name}:
    parameters:
      - $ref: "#/components/parameters/Name"
    put:
      operationId: createVolumeFromArchive
      summary: Make a volume from a tar or a tar.gz
      parameters:
        - {name: size_mib, in: query, schema: {$ref: "#/components/schemas/VolumeSize"}}
        - {name: shared, in: query, schema: {type: boolean}}
      requestBody:
        required: true
        content:
          application/x-tar:
            schema: {$ref: "#/components/schemas/Bytes"}
          application/gzip:
            schema: {$ref: "#/components/schemas/Bytes"}
      responses:
        "201": {$ref: "#/components/responses/NewVolume"}
        default: {$ref: "#/components/responses/Problem"}
    get:
      operationId: getVolume
      summary: Read a volume
      responses:
        "200":
          description: The volume.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Volume"}
        default: {$ref: "#/components/responses/Problem"}
    delete:
      operationId: deleteVolume
      summary: Delete a volume. Sessions that have it read-only keep what they see
      responses:
        "204": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Problem"}

  /v1/templates:
    get:
      operationId: listTemplates
      summary: List the latest version of each template, without its contents
      parameters:
        - $ref: "#/components/parameters/Shared"
      responses:
        "200":
          description: All of them, in order of name.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/TemplateList"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/templates/{name}:
    parameters:
      - $ref: "#/components/parameters/Name"
      - $ref: "#/components/parameters/Shared"
    get:
      operationId: getTemplate
      summary: Read a version, by default the latest, with its contents
      parameters:
        - $ref: "#/components/parameters/Version"
      responses:
        "200":
          description: The version.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Template"}
        default: {$ref: "#/components/responses/Problem"}
    put:
      operationId: buildTemplate
      summary: Build the next version of a name
      parameters:
        - $ref: "#/components/parameters/BuildIsolation"
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/BuildRequest"}
          multipart/form-data:
            schema:
              type: object
              additionalProperties: false
              properties:
                recipe: {$ref: "#/components/schemas/BuildRequest"}
                context: {type: string, format: binary, description: "A tar, packed or not, of the files that the build may copy."}
                image: {type: string, format: binary, description: A tar of an OCI layout or from docker save.}
                kernel: {type: string, format: binary, description: A bzImage or a vmlinux.}
      responses:
        "200": {$ref: "#/components/responses/Build"}
        default: {$ref: "#/components/responses/Problem"}
    delete:
      operationId: deleteTemplate
      summary: Delete a version, by default all. Its sessions go on working
      parameters:
        - $ref: "#/components/parameters/Version"
      responses:
        "204": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/templates/{name}/rebuild:
    parameters:
      - $ref: "#/components/parameters/Name"
      - $ref: "#/components/parameters/Shared"
    post:
      operationId: rebuildTemplate
      summary: Build the next version from the recipe of the latest, with security updates
      parameters:
        - $ref: "#/components/parameters/BuildIsolation"
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/RebuildRequest"}
      responses:
        "200": {$ref: "#/components/responses/Build"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/templates/{name}/tags:
    parameters:
      - $ref: "#/components/parameters/Name"
      - $ref: "#/components/parameters/Shared"
    patch:
      operationId: changeTags
      summary: Remove some tags, and point others at a version, by default the latest
      parameters:
        - $ref: "#/components/parameters/Version"
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/TagChange"}
      responses:
        "200":
          description: The version, without its contents.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Template"}
        default: {$ref: "#/components/responses/Problem"}

  /v1/builds:
    post:
      operationId: createBuild
      summary: Make a background build, which waits to be started
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/NewBuild"}
      responses:
        "201":
          description: The build.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Build"}
        default: {$ref: "#/components/responses/Problem"}
    get:
      operationId: listBuilds
      summary: List the tenant's background builds
      responses:
        "200":
          description: All that are kept, newest first.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/BuildList"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/builds/{name}:
    parameters:
      - $ref: "#/components/parameters/Name"
    get:
      operationId: getBuild
      summary: Read a background build, by its id, and a part of its log
      parameters:
        - {name: offset, in: query, description: How many entries to pass over., schema: {type: integer, minimum: 0}}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 1000}}
      responses:
        "200":
          description: Once the build has ended, an empty part is the end of the log.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/BuildLog"}
        default: {$ref: "#/components/responses/Problem"}
    delete:
      operationId: deleteBuild
      summary: Stop a background build if it runs, and forget it. A version that it made stays
      responses:
        "204": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/builds/{name}/start:
    parameters:
      - $ref: "#/components/parameters/Name"
    post:
      operationId: startBuild
      summary: Give a waiting build its recipe, and start it
      parameters:
        - $ref: "#/components/parameters/BuildIsolation"
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/BuildRequest"}
      responses:
        "200":
          description: The build, which runs.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Build"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/uploads/{name}:
    parameters:
      - $ref: "#/components/parameters/Name"
    put:
      operationId: uploadForBuild
      summary: Send a tar, packed or not, that builds of the next hours may name
      requestBody:
        required: true
        content:
          application/x-tar:
            schema: {type: string, format: binary}
      responses:
        "204": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Problem"}

  /v1/sessions/{id}/audit:
    parameters:
      - $ref: "#/components/parameters/Session"
    get:
      operationId: listAudit
      summary: Read a session's audit trail, oldest first, also after it is deleted
      parameters:
        - $ref: "#/components/parameters/Kind"
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 100}}
        - {name: cursor, in: query, description: "A next_cursor, or the id of an event.", schema: {type: string}}
      responses:
        "200":
          description: One page. It may be short or empty and still not be the last.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/AuditList"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/events:
    get:
      operationId: followAudit
      summary: Follow the events of the caller's sessions, or for an admin the tenant's
      parameters:
        - $ref: "#/components/parameters/Kind"
        - {name: session, in: query, description: Only this session's., schema: {$ref: "#/components/schemas/Name"}}
        - {name: after, in: query, description: "An event's cursor, or start for the oldest kept. Without it, from now.", schema: {type: string}}
        - {name: Last-Event-ID, in: header, description: The same as after. It wins over that., schema: {type: string}}
      responses:
        "200":
          description: >-
            Events with no name, whose id is a cursor and whose data is an AuditEvent. A comment with an id and no data
            comes first, and then every 15 seconds. The stream never ends in order, so reconnect with the last id.
          content:
            text/event-stream:
              schema: {type: string}
        default: {$ref: "#/components/responses/Problem"}

  /v1/tenants:
    get:
      operationId: listTenants
      summary: List the tenants that have settings or data, in order of name
      parameters:
        - $ref: "#/components/parameters/Limit"
        - $ref: "#/components/parameters/Cursor"
      responses:
        "200":
          description: One page.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/TenantList"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/tenants/{tenant}:
    parameters:
      - {name: tenant, in: path, required: true, schema: {$ref: "#/components/schemas/Name"}}
    get:
      operationId: getTenant
      summary: Read a tenant's settings
      responses:
        "200": {$ref: "#/components/responses/Tenant"}
        default: {$ref: "#/components/responses/Problem"}
    put:
      operationId: setTenant
      summary: Replace a tenant's settings
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/TenantSettings"}
      responses:
        "200": {$ref: "#/components/responses/Tenant"}
        default: {$ref: "#/components/responses/Problem"}
    delete:
      operationId: deleteTenant
      summary: Delete a tenant and all its data. Its name cannot be used again
      responses:
        "204": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/hosts:
    get:
      operationId: listHosts
      summary: List the live vmhosts in order of name
      responses:
        "200":
          description: All of them.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/HostList"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/hosts/{name}/drain:
    parameters:
      - $ref: "#/components/parameters/Name"
    post:
      operationId: drainHost
      summary: Have the vmhost of this name or id store its sessions, and take no more until it is restarted
      responses:
        "202":
          description: The drain has begun. The list shows the host as drained once it is done.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Host"}
        default: {$ref: "#/components/responses/Problem"}

components:
  securitySchemes:
    token: {type: http, scheme: bearer, bearerFormat: JWT}

  parameters:
    Session: {name: id, in: path, required: true, schema: {$ref: "#/components/schemas/Name"}}
    Process: {name: pid, in: path, required: true, schema: {$ref: "#/components/schemas/Name"}}
    Name: {name: name, in: path, required: true, schema: {$ref: "#/components/schemas/Name"}}
    IdempotencyKey:
      name: Idempotency-Key
      in: header
      description: A key that was used before returns what it made then.
      schema: {type: string, maxLength: 256}
    Queue:
      name: queue
      in: query
      description: How long to wait for room under a quota or in the cluster, such as 30s. The most is 5m.
      schema: {type: string}
    Limit: {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 200, default: 50}}
    Shared: {name: shared, in: query, description: Mean the templates that every tenant may use., schema: {type: boolean}}
    BuildIsolation:
      name: isolation
      in: query
      description: That of the machines that build it. Its sessions may have either.
      schema: {$ref: "#/components/schemas/Isolation"}
    Version: {name: version, in: query, schema: {type: integer, minimum: 1}}
    Kind:
      name: kind
      in: query
      description: Only these kinds, repeated or with commas. The part before a dot, such as process, stands for all that have it.
      schema: {type: array, items: {type: string}}
    Generation: {name: generation, in: query, description: Refuse the request in any other generation., schema: {type: integer, minimum: 0}}
    Cursor: {name: cursor, in: query, description: The next_cursor of the page before., schema: {type: string}}
    Wait:
      name: wait
      in: query
      description: >-
        Answer once the process has ended, and keep the session awake until then. A newline comes at each heartbeat,
        so the status may be sent early. If the connection breaks, ask again with the same process id.
      schema: {type: boolean}
    MaxOutput:
      name: max_output
      in: query
      description: With wait, the most bytes of each stream. Longer output is cut to its head and its tail.
      schema: {type: integer, minimum: 0, maximum: 4194304, default: 65536}
    Path: {name: path, in: query, required: true, schema: {$ref: "#/components/schemas/Path"}}
    User: {name: user, in: query, description: Whose permissions apply. root needs a session with sudo., schema: {type: string, default: user}}
    Within: {name: within, in: query, description: "An absolute folder that the request may not leave, whatever links it meets.", schema: {type: string}}
    Sudo: {name: sudo, in: query, description: "Let no owner or mode stand in the way. What is made still belongs to user. It needs a session with sudo.", schema: {type: boolean}}
    WithDetails: {name: details, in: query, description: Also give the details of each file., schema: {type: boolean}}
    Mode: {name: mode, in: query, description: "In octal, such as 755 or 1777.", schema: {type: string, pattern: '^0*[0-7]{1,4}$'}}
    WithVersion: {name: version, in: query, description: "Also give the version of a plain file, which takes reading all of it.", schema: {type: boolean}}
    IfMatch: {name: If-Match, in: header, description: "Go ahead only if the file has this version, in double quotes.", schema: {type: string}}
    FilesLimit: {name: limit, in: query, description: The most entries in the page., schema: {type: integer, minimum: 1, maximum: 1000, default: 1000}}
    Glob:
      name: glob
      in: query
      description: Take only what matches one of these. With none, everything does.
      schema: {$ref: "#/components/schemas/Globs"}
    Exclude:
      name: exclude
      in: query
      description: Leave out what matches one of these, and all that is in such a folder.
      schema: {$ref: "#/components/schemas/Globs"}
    Gitignore:
      name: gitignore
      in: query
      description: Leave out .git, and what .gitignore files name, up to the root of the repository.
      schema: {type: boolean, default: true}

  headers:
    FileVersion: {description: "With version=true, the whole file's version in double quotes.", schema: {type: string, pattern: '^"[0-9a-f]{64}"$'}}
    FileMode: {required: true, schema: {$ref: "#/components/schemas/Mode"}}
    Length: {required: true, schema: {$ref: "#/components/schemas/Count"}}

  responses:
    Done: {description: Done.}
    Socket: {description: The WebSocket is open.}
    Text:
      description: All is well.
      content:
        text/plain:
          schema: {type: string}
    Session:
      description: The session.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Session"}
    Process:
      description: The process.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Process"}
    Execution:
      description: >-
        The cell once it has ended. With stream, events named start, stdout, stderr, result, error and last end,
        whose data is a CellEvent.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Execution"}
        text/event-stream:
          schema: {type: string}
    CodeContext:
      description: The context.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/CodeContext"}
    FileInfo:
      description: The file as it is now.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/FileInfo"}
    FileList:
      description: One page.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/FileList"}
    Snapshot:
      description: The snapshot.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Snapshot"}
    NewVolume:
      description: The volume.
      headers:
        Location: {required: true, schema: {type: string}}
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Volume"}
    Build:
      description: A BuildEvent on each line. The last has template or problem. Hanging up stops the build.
      content:
        application/x-ndjson:
          schema: {type: string}
    Tenant:
      description: The tenant.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Tenant"}
    Problem:
      description: A failure. Its code decides its status.
      headers:
        X-Request-Id: {required: true, schema: {type: string}}
        Retry-After: {description: "In seconds, where waiting helps.", schema: {type: integer}}
        WWW-Authenticate: {description: With status 401., schema: {type: string}}
      content:
        application/problem+json:
          schema: {$ref: "#/components/schemas/Problem"}

  schemas:
    Name: {type: string, pattern: '^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$'}
    Path: {type: string, minLength: 1, maxLength: 4095, description: "In UTF-8. A relative path starts at /workspace, and ~ is the user's home."}
    Globs:
      type: array
      maxItems: 64
      description: >-
        As lines of a .gitignore, with {a,b} too, and no leading "!". One with no slash matches a name at any depth, any other a path from
        the folder. A slash at the end matches only folders.
      items: {type: string, minLength: 1, maxLength: 1024}
    Mode: {type: string, pattern: '^[0-7]{1,4}$', description: In octal.}
    Count: {type: integer, format: int64, minimum: 0}
    Time: {type: string, format: date-time}
    Bytes: {type: string, format: binary}
    Strings: {type: object, additionalProperties: {type: string}}
    Duration:
      description: Such as "90s" or "1h30m". A request may also give a number of seconds.
      oneOf:
        - {type: string}
        - {type: number, minimum: 0}
    Port: {type: integer, minimum: 1, maximum: 65535}
    State: {type: string, enum: [starting, running, pausing, paused, resuming, crashed, terminated]}
    Reason:
      type: string
      description: >-
        Why a session is in its state. One that runs has store_failed while its checkpoint is not reaching the bucket,
        and host_disk_full while its guest stands still for want of room on the host's disk. It has restarted after a
        restart or a reboot from within, and incompatible if its files were booted because no host could load its memory.
      enum: [
        created, requested, idle, awake_limit, shutdown, woken, pause_failed, store_failed, host_disk_full, restored, restarted, incompatible,
        kernel_panic, guest_hung, guest_exited, vmm_killed, host_lost, unreadable, rolled_back, rescued, retention, deleted, expired]
    OnCrash: {type: string, enum: [wait, restore], description: "Whether a crashed session waits for a resume, as by default, or is resumed unasked."}
    OnAwakeLimit: {type: string, enum: [pause, delete], description: "What becomes of a session at its awake_limit. The default is pause."}
    OnIncompatible:
      type: string
      description: >-
        What becomes of a session whose memory no host can load. With boot, the default, it waits a while for a host that can.
        Then its next use boots its files, and the old state is kept as a snapshot. With wait, use gives snapshot_incompatible
        until there is such a host, or the session is restarted.
      enum: [boot, wait]
    ResumeFrom:
      type: string
      description: >-
        What a crashed session goes on from. The default, files, is its newest files. checkpoint is its last pause or
        checkpoint, with the processes that it had then; newer files are kept as a snapshot.
      enum: [files, checkpoint]
    Status: {type: string, enum: [running, exited, signaled, timed_out, out_of_memory, cpu_limit, killed, lost]}
    Code:
      type: string
      enum: [
        invalid_request, invalid_frame, unknown_frame, token_missing, token_invalid, token_expired, token_revoked, forbidden,
        origin_not_allowed, route_not_found, session_not_found, process_not_found, template_not_found, build_not_found, method_not_allowed,
        heartbeat_timeout, conflict, generation_changed, session_crashed, process_ended, input_closed, input_gap,
        session_deleted, too_large, output_trimmed, program_not_found, cwd_not_found, user_not_found, start_failed,
        limit_exceeded, file_not_found, file_exists, not_a_file, not_a_folder, folder_not_empty, permission_denied,
        path_not_allowed, disk_full, invalid_archive, invalid_range, network_denied, package_denied, port_closed, restart_required,
        snapshot_not_found, volume_not_found, volume_in_use, name_taken, build_failed, tenant_deleted, host_not_found,
        running_quota, stored_quota, socket_quota, rate_limited, internal, snapshot_damaged, snapshot_incompatible, interrupted,
        unavailable, storage_unavailable, no_capacity, host_disk_full, shutting_down, isolation_unavailable,
        file_changed, no_match, many_matches, cell_not_found, context_not_found, language_unavailable]

    Problem:
      type: object
      description: An RFC 9457 problem document.
      additionalProperties: false
      required: [type, title, status, detail, code, fault]
      properties:
        type: {type: string, pattern: "^urn:berth:error:"}
        title: {type: string}
        status: {type: integer, minimum: 400, maximum: 599}
        detail: {type: string}
        code: {$ref: "#/components/schemas/Code"}
        fault: {type: string, enum: [caller, platform]}
        session_id: {type: string}
        request_id: {type: string}
        retry_after: {type: integer, description: In seconds.}

    Isolation:
      type: string
      description: >-
        What stands between a session and its host. A request that gives none gets the best on offer,
        or that of its snapshot.
      enum: [microvm, gvisor]

    Session:
      type: object
      description: >-
        stored_at is when it was last stored. While it runs and has written files that the bucket lacks,
        unstored_since is when that was first seen.
      additionalProperties: false
      required: [id, state, reason, host, driver, accelerator, generation, tenant, subject, template, limits, idle_timeout, job_timeout, sudo, created_at]
      properties:
        id: {$ref: "#/components/schemas/Name"}
        state: {$ref: "#/components/schemas/State"}
        reason: {$ref: "#/components/schemas/Reason"}
        detail: {type: string, description: The reason in words.}
        host: {type: string, description: Empty while the session is on no host.}
        isolation: {$ref: "#/components/schemas/Isolation"}
        driver: {type: string, description: "firecracker, qemu or gvisor."}
        accelerator: {type: string, description: "kvm or emulated, or systrap for gVisor."}
        generation: {type: integer, description: "Changes when the machine does not go on from where it was, as after a crash, a restart or a rollback."}
        tenant: {type: string}
        subject: {type: string}
        issuer: {type: string, description: The issuer of that subject. Absent for a legacy owner.}
        template: {type: string}
        template_version: {type: integer, description: Absent for the built-in template.}
        parent: {type: string, description: The session that it was forked from.}
        snapshot: {type: string, description: The snapshot that it was started from.}
        existed: {type: boolean, description: "Only in the answer to a create or a fork. An earlier request with its Idempotency-Key made the session."}
        limits: {$ref: "#/components/schemas/Limits"}
        idle_timeout: {$ref: "#/components/schemas/Duration"}
        job_timeout: {$ref: "#/components/schemas/Duration"}
        metadata: {$ref: "#/components/schemas/Strings"}
        ephemeral: {type: boolean}
        sudo: {type: boolean}
        read_only_root: {type: boolean}
        files: {$ref: "#/components/schemas/FilePolicy"}
        network: {$ref: "#/components/schemas/Network"}
        packages: {$ref: "#/components/schemas/Packages"}
        secrets: {type: array, items: {$ref: "#/components/schemas/SecretInfo"}}
        volumes: {type: array, items: {$ref: "#/components/schemas/Mount"}}
        ports: {type: array, description: "Where the guest listens, or did when it was stored.", items: {$ref: "#/components/schemas/Port"}}
        refusals: {type: array, description: "The latest, oldest first.", items: {$ref: "#/components/schemas/Refusal"}}
        checkpoint_interval: {$ref: "#/components/schemas/Duration"}
        on_crash: {$ref: "#/components/schemas/OnCrash"}
        on_incompatible: {$ref: "#/components/schemas/OnIncompatible"}
        awake_limit: {$ref: "#/components/schemas/Duration"}
        on_awake_limit: {$ref: "#/components/schemas/OnAwakeLimit"}
        awake_until: {$ref: "#/components/schemas/Time"}
        startup: {$ref: "#/components/schemas/Startup"}
        created_at: {$ref: "#/components/schemas/Time"}
        expires_at: {$ref: "#/components/schemas/Time"}
        ended_at: {$ref: "#/components/schemas/Time"}
        stored_at: {$ref: "#/components/schemas/Time"}
        stored_bytes: {$ref: "#/components/schemas/Count"}
        unstored_since: {$ref: "#/components/schemas/Time"}
        kept_snapshot: {type: string, description: "The last snapshot that Berth made unasked, of a state that the session did not go on from."}
        awake_for: {type: array, items: {$ref: "#/components/schemas/Hold"}}
    Hold:
      type: object
      description: Something that keeps a session awake.
      additionalProperties: false
      required: [kind]
      properties:
        kind: {type: string, enum: [activity, request, command, cell, job, connection, cpu, no_idle_timeout]}
        process: {$ref: "#/components/schemas/Name"}
        until: {$ref: "#/components/schemas/Time"}
    Limits:
      type: object
      description: In a request, zero asks for the default. In an update, it changes nothing.
      additionalProperties: false
      properties:
        vcpus: {type: integer}
        memory_mib: {type: integer}
        disk_mib: {type: integer}
        processes: {type: integer}
        output_bytes: {type: integer, description: How much of each stream is retained.}
        cpu_percent: {type: integer, description: 100 is one core. It needs cgroups on the host.}
        cpu_seconds: {type: integer, description: For each command.}
        file_mib: {type: integer, description: For each file or archive that goes through the file routes.}
        network_mib: {type: integer, description: All that the session ever sends and receives. It has no default.}
        network_kib_per_second: {type: integer}
        packages_mib: {type: integer, description: All that it ever downloads from package registries. It has no default.}
    FilePolicy:
      type: object
      description: What the file routes reach. It does not bind commands. An absent list is everywhere, and an empty one nowhere.
      additionalProperties: false
      properties:
        writable: {type: array, maxItems: 32, items: {type: string, pattern: "^/"}}
        exportable: {type: array, maxItems: 32, items: {type: string, pattern: "^/"}}
    AllowList:
      type: array
      description: >-
        Names (example.com, *.example.com), addresses and ranges (203.0.113.0/24), each with or without a port,
        or * for the whole public internet. An empty list is nowhere.
      maxItems: 256
      items: {type: string}
    Network:
      type: object
      description: Where a session may connect to.
      additionalProperties: false
      required: [allow]
      properties:
        allow: {$ref: "#/components/schemas/AllowList"}
    Refusal:
      type: object
      description: Something that a session tried and its policy refused.
      additionalProperties: false
      required: [at, target, detail]
      properties:
        at: {$ref: "#/components/schemas/Time"}
        target: {type: string, description: "A name, a host and port, or a package."}
        detail: {type: string, description: "Why, and how to allow it."}
    PackageMode: {type: string, enum: [offline, allowed]}
    Packages:
      type: object
      description: What a session may install. A request without a mode gets the operator's, and a session always shows one.
      additionalProperties: false
      properties:
        mode: {$ref: "#/components/schemas/PackageMode"}
        registries: {type: array, description: Empty is all that the operator offers., items: {type: string, enum: [pypi, npm, apt, go, crates]}}
        allow: {type: array, description: "Unless empty, the only packages that may be installed.", items: {type: string}}
        deny: {type: array, description: It wins over allow., items: {type: string}}
        require_hashes: {type: boolean, description: Refuse what is not pinned by hash.}
    SecretValue: {type: string, format: password, description: From 4 bytes to 16 KiB.}
    Secret:
      type: object
      description: A value that the API takes and never gives back. Processes find it in the variable of its name.
      additionalProperties: false
      required: [value]
      properties:
        value: {$ref: "#/components/schemas/SecretValue"}
        file: {type: boolean, description: Keep it on a tmpfs. The variable NAME_FILE has its path.}
        mode: {type: string, pattern: '^0*[0-7]{1,3}$', description: "A file's, in octal. The default is 400."}
        host: {type: string, description: "Keep it out of the guest. In HTTPS requests for this name, with or without a port, it replaces its placeholder in the usual credential headers."}
        header: {type: string, maxLength: 128, description: "With host, another header in which it replaces its placeholder."}
        query: {type: string, maxLength: 128, description: "With host, a query parameter in which it replaces its placeholder."}
        username: {type: string, maxLength: 256, description: "With host, a request with no credentials gets Basic with this user in place of Bearer."}
        ttl: {$ref: "#/components/schemas/Duration"}
    Secrets:
      type: object
      description: By name, which is 1 to 64 letters, digits or _ and does not start with a digit. A string stands for a secret with only a value.
      maxProperties: 64
      additionalProperties:
        oneOf:
          - $ref: "#/components/schemas/SecretValue"
          - $ref: "#/components/schemas/Secret"
    SecretInfo:
      type: object
      description: What can be read of a secret.
      additionalProperties: false
      required: [name]
      properties:
        name: {type: string}
        file: {type: boolean}
        host: {type: string}
        header: {type: string}
        query: {type: string}
        expires_at: {$ref: "#/components/schemas/Time"}
    Mount:
      type: object
      description: A volume in a session, for as long as the session lasts.
      additionalProperties: false
      required: [name, path]
      properties:
        name: {$ref: "#/components/schemas/Name"}
        path: {type: string, pattern: "^/", maxLength: 255}
        read_only: {type: boolean}
    Startup:
      type: object
      description: How a session's machine last came to run.
      additionalProperties: false
      required: [source, steps]
      properties:
        source: {type: string, description: "boot is from the session's files, without its memory.", enum: [pool, restore, bucket, boot]}
        steps: {type: array, items: {$ref: "#/components/schemas/Step"}}
    Step:
      type: object
      additionalProperties: false
      required: [name, seconds]
      properties:
        name: {type: string, enum: [template, fetch, machine, record, agent]}
        seconds: {type: number, minimum: 0}
    CreateRequest:
      type: object
      description: >-
        An idle_timeout, ttl or checkpoint_interval of zero is never. A checkpoint_interval is otherwise at least 1s,
        and unless it is zero, a session that writes files is stored sooner. An ephemeral session is never checkpointed.
        The queue is how long to wait for room, up to 5m.
      additionalProperties: false
      properties:
        template: {type: string, description: "A name, or a name and a version as in data:3."}
        snapshot: {type: string, description: "A snapshot to start from, in place of a template and volumes."}
        rescue: {type: boolean, description: Boot the snapshot's disk and leave its memory behind.}
        restart: {type: boolean, description: "Rescue, and start the snapshot's services. A size other than the snapshot's needs either."}
        isolation: {$ref: "#/components/schemas/Isolation"}
        idle_timeout: {$ref: "#/components/schemas/Duration"}
        job_timeout: {$ref: "#/components/schemas/Duration"}
        env: {$ref: "#/components/schemas/Strings"}
        metadata: {$ref: "#/components/schemas/Strings"}
        limits: {$ref: "#/components/schemas/Limits"}
        ttl: {$ref: "#/components/schemas/Duration"}
        ephemeral: {type: boolean, description: Delete the session when it would be paused.}
        sudo: {type: boolean, description: False leaves no way to root. It is true unless read_only_root is.}
        read_only_root: {type: boolean, description: Leave only /workspace and /tmp writable.}
        files: {$ref: "#/components/schemas/FilePolicy"}
        network: {$ref: "#/components/schemas/Network"}
        packages:
          description: A mode alone stands for the whole.
          oneOf:
            - $ref: "#/components/schemas/PackageMode"
            - $ref: "#/components/schemas/Packages"
        secrets: {$ref: "#/components/schemas/Secrets"}
        mask_secrets: {type: boolean, default: true, description: False leaves the values of secrets in output.}
        volumes: {type: array, maxItems: 5, description: Up to 3 read-only and 2 writable., items: {$ref: "#/components/schemas/Mount"}}
        checkpoint_interval: {$ref: "#/components/schemas/Duration"}
        on_crash: {$ref: "#/components/schemas/OnCrash"}
        on_incompatible: {$ref: "#/components/schemas/OnIncompatible"}
        awake_limit: {$ref: "#/components/schemas/Duration"}
        on_awake_limit: {$ref: "#/components/schemas/OnAwakeLimit"}
        queue: {$ref: "#/components/schemas/Duration"}
    UpdateRequest:
      type: object
      description: >-
        Absent fields stay as they are. A ttl counts from when the session was created. A network replaces the whole allow-list.
        Limits are in force at once, but a new vcpus, memory_mib or disk_mib needs restart. A disk can only grow.
      additionalProperties: false
      properties:
        idle_timeout: {$ref: "#/components/schemas/Duration"}
        job_timeout: {$ref: "#/components/schemas/Duration"}
        metadata: {type: object, description: A key set to null is removed., additionalProperties: {type: string, nullable: true}}
        ttl: {$ref: "#/components/schemas/Duration"}
        network: {$ref: "#/components/schemas/Network"}
        secrets:
          type: object
          description: Those left out stay, and one set to null is removed.
          additionalProperties:
            nullable: true
            oneOf:
              - $ref: "#/components/schemas/SecretValue"
              - $ref: "#/components/schemas/Secret"
        checkpoint_interval: {$ref: "#/components/schemas/Duration"}
        on_crash: {$ref: "#/components/schemas/OnCrash"}
        on_incompatible: {$ref: "#/components/schemas/OnIncompatible"}
        awake_limit: {$ref: "#/components/schemas/Duration"}
        on_awake_limit: {$ref: "#/components/schemas/OnAwakeLimit"}
        time_left: {$ref: "#/components/schemas/Duration"}
        packages: {type: string, enum: [offline, allowed], description: "Replaces the mode of its package policy."}
        env:
          type: object
          description: For the processes that start from now on. A variable set to null is removed.
          additionalProperties: {type: string, nullable: true}
        limits: {$ref: "#/components/schemas/Limits"}
        restart: {type: boolean, description: "Then boot the session's files afresh. Services start again, and other processes end."}
    PortList:
      type: object
      additionalProperties: false
      required: [ports]
      properties:
        ports: {type: array, items: {$ref: "#/components/schemas/Port"}}
    Restart:
      type: string
      description: After which endings a service starts again. A kill or a timeout ends it for good.
      enum: [always, on_failure]
    ResumeRequest:
      type: object
      additionalProperties: false
      properties:
        from: {$ref: "#/components/schemas/ResumeFrom"}
    SessionList:
      type: object
      additionalProperties: false
      required: [sessions]
      properties:
        sessions: {type: array, items: {$ref: "#/components/schemas/Session"}}
        next_cursor: {type: string, description: Absent on the last page.}
    Usage:
      type: object
      description: The guest reports CPU, memory and disk. What a dead host had not stored is missing.
      additionalProperties: false
      required: [
        awake_seconds, cpu_seconds, peak_memory_bytes, disk_used_bytes, disk_read_bytes, disk_written_bytes,
        network_sent_bytes, network_received_bytes, package_bytes, stored_bytes]
      properties:
        awake_seconds: {type: number, minimum: 0}
        cpu_seconds: {type: number, minimum: 0}
        peak_memory_bytes: {$ref: "#/components/schemas/Count"}
        disk_used_bytes: {$ref: "#/components/schemas/Count"}
        disk_read_bytes: {$ref: "#/components/schemas/Count"}
        disk_written_bytes: {$ref: "#/components/schemas/Count"}
        network_sent_bytes: {$ref: "#/components/schemas/Count"}
        network_received_bytes: {$ref: "#/components/schemas/Count"}
        package_bytes: {$ref: "#/components/schemas/Count"}
        stored_bytes: {$ref: "#/components/schemas/Count"}
    Metrics:
      type: object
      additionalProperties: false
      required: [samples]
      properties:
        samples:
          type: array
          description: Oldest first.
          items: {$ref: "#/components/schemas/Sample"}
    Sample:
      type: object
      description: What the guest reported at one time.
      additionalProperties: false
      required: [at, cpu_percent, memory_bytes, cache_bytes, disk_used_bytes]
      properties:
        at: {$ref: "#/components/schemas/Time"}
        cpu_percent: {type: number, minimum: 0, description: "The average since the sample before, where 100 is one core."}
        memory_bytes: {$ref: "#/components/schemas/Count"}
        cache_bytes: {$ref: "#/components/schemas/Count"}
        disk_used_bytes: {$ref: "#/components/schemas/Count"}
    TokenRequest:
      type: object
      description: The ttl is an hour by default, and at most a week.
      additionalProperties: false
      properties:
        scope: {type: string, enum: [attach, watch], default: attach}
        ttl: {$ref: "#/components/schemas/Duration"}
    Token:
      type: object
      additionalProperties: false
      required: [token, scope, session, expires_at]
      properties:
        token: {type: string}
        scope: {type: string, enum: [attach, watch]}
        session: {$ref: "#/components/schemas/Name"}
        expires_at: {$ref: "#/components/schemas/Time"}

    Size:
      type: object
      additionalProperties: false
      required: [cols, rows]
      properties:
        cols: {type: integer, minimum: 2, maximum: 1000}
        rows: {type: integer, minimum: 1, maximum: 500}
    Watch:
      type: object
      description: In place of a command, report changes to files, with a FileChange on each line of stdout. With poll_within they are held back until a line of input asks for them, and the watch ends once none has come for that long.
      additionalProperties: false
      required: [path]
      properties:
        path: {$ref: "#/components/schemas/Path"}
        recursive: {type: boolean}
        ignore:
          type: array
          description: Globs, as in a .gitignore in the path. What they match is not reported, and a folder is not entered.
          maxItems: 64
          items: {type: string}
        poll_within: {$ref: "#/components/schemas/Duration"}
    Pipe:
      type: object
      description: Ties a process to one attachment of a socket, which gets every byte, and whose detach hangs up. A command's output goes to nobody else, and is neither masked nor kept.
      additionalProperties: false
      required: [writer]
      properties:
        writer: {$ref: "#/components/schemas/Name"}
        timeout: {$ref: "#/components/schemas/Duration"}
    ProcessRequest:
      type: object
      description: Give command, argv or watch, or pty alone for the user's shell. The timeout counts time awake, and zero is never. Its secrets cannot have a host.
      additionalProperties: false
      properties:
        id: {$ref: "#/components/schemas/Name"}
        command: {type: string, description: A line for bash.}
        argv: {type: array, items: {type: string}}
        cwd: {type: string}
        prefer_home: {type: boolean, description: "With no cwd, start in the user's home, unless the template has chosen a workdir."}
        env: {$ref: "#/components/schemas/Strings"}
        user: {type: string}
        tag: {type: string, maxLength: 256, description: Any text by which you know the process. Several may have the same.}
        secrets: {$ref: "#/components/schemas/Secrets"}
        timeout: {$ref: "#/components/schemas/Duration"}
        stdin: {type: boolean, description: Keep a command's input open.}
        background: {type: boolean, description: Let the session sleep while the command is quiet.}
        restart: {$ref: "#/components/schemas/Restart"}
        pty: {$ref: "#/components/schemas/Size"}
        shell: {type: string, description: "The named shell whose folder, variables and functions the command starts with, and leaves for the next."}
        watch: {$ref: "#/components/schemas/Watch"}
        pipe: {$ref: "#/components/schemas/Pipe"}
        cpu_seconds: {type: integer, minimum: 0, description: Lowers the session's limit for this process.}
        generation: {type: integer, description: Refuse the start in any other generation.}
    Process:
      type: object
      additionalProperties: false
      required: [id, generation, status, exit_code, started_at, stdout_bytes, stderr_bytes]
      properties: &processFields
        id: {$ref: "#/components/schemas/Name"}
        generation: {type: integer}
        status: {$ref: "#/components/schemas/Status"}
        exit_code: {type: integer, nullable: true, minimum: 0, maximum: 255, description: Null unless the process ended by itself.}
        signal: {type: string, description: "The signal that ended it, such as TERM."}
        command: {type: string}
        argv: {type: array, items: {type: string}}
        cwd: {type: string, description: As the request gave it.}
        tag: {type: string}
        guest_pid: {type: integer, minimum: 1, description: "What ps and kill call it in the guest: for a service, its latest run."}
        background: {type: boolean}
        restart: {$ref: "#/components/schemas/Restart"}
        restarts: {type: integer, minimum: 0, description: "How often a service has ended, or lost its machine, and gone on."}
        restart_at: {$ref: "#/components/schemas/Time"}
        shell: {type: string}
        watch: {$ref: "#/components/schemas/Watch"}
        pty: {$ref: "#/components/schemas/Size"}
        started_at: {$ref: "#/components/schemas/Time"}
        ended_at: {$ref: "#/components/schemas/Time"}
        stdout_bytes: {$ref: "#/components/schemas/Count"}
        stderr_bytes: {$ref: "#/components/schemas/Count"}
        partial: {type: boolean, description: The process was cut short.}
        cpu_seconds: {type: number, minimum: 0}
        peak_memory_bytes: {$ref: "#/components/schemas/Count"}
    Result:
      type: object
      description: An ended process with its output. A line between a head and a tail says how much is left out.
      additionalProperties: false
      required: [id, generation, status, exit_code, started_at, stdout_bytes, stderr_bytes, stdout, stderr, truncated]
      properties:
        <<: *processFields
        stdout: {type: string}
        stderr: {type: string}
        stdout_base64: {type: string, format: byte, description: "The exact bytes, only where those are not UTF-8."}
        stderr_base64: {type: string, format: byte}
        truncated: {type: boolean}
        stdout_omitted: {$ref: "#/components/schemas/Count"}
        stderr_omitted: {$ref: "#/components/schemas/Count"}
    ProcessList:
      type: object
      additionalProperties: false
      required: [processes]
      properties:
        processes: {type: array, items: {$ref: "#/components/schemas/Process"}}
    OutputEvent:
      type: object
      description: Some output, or a gap after which its stream goes on at offset.
      additionalProperties: false
      required: [offset]
      properties:
        offset: {$ref: "#/components/schemas/Count"}
        text: {type: string}
        base64: {type: string, format: byte, description: "The exact bytes, only where those are not UTF-8."}
        stream: {type: string, enum: [stdout, stderr]}
        missed: {$ref: "#/components/schemas/Count"}
    SignalRequest:
      type: object
      additionalProperties: false
      required: [signal]
      properties:
        signal: {type: string, description: A name such as INT or SIGINT.}

    Language: {type: string, enum: [python, javascript, typescript, bash]}
    CellStatus: {type: string, enum: [running, ok, error, interrupted, timed_out, cpu_limit, kernel_died, lost]}
    CodeRequest:
      type: object
      description: >-
        The language is by default the context's, or else python. The context is made on first use, and is by default
        the one that is named after the language. The timeout counts time awake, and zero is never.
      additionalProperties: false
      required: [code]
      properties:
        id: {$ref: "#/components/schemas/Name"}
        code: {type: string}
        language: {$ref: "#/components/schemas/Language"}
        context: {$ref: "#/components/schemas/Name"}
        timeout: {$ref: "#/components/schemas/Duration"}
        env: {$ref: "#/components/schemas/Strings"}
        cwd: {type: string, description: For a context that this cell creates.}
        user: {type: string, description: For a context that this cell creates. One that was made with another is a conflict.}
    Cell:
      type: object
      additionalProperties: false
      required: [id, context, language, generation, status, execution_count, truncated, started_at]
      properties: &cellFields
        id: {$ref: "#/components/schemas/Name"}
        context: {$ref: "#/components/schemas/Name"}
        language: {$ref: "#/components/schemas/Language"}
        generation: {type: integer}
        status: {$ref: "#/components/schemas/CellStatus"}
        execution_count: {type: integer, minimum: 0, description: Numbers the cells of a kernel from one. Zero if it never began.}
        restarted: {type: boolean, description: "The context lost its variables, unasked, before this cell, which ran on a new kernel."}
        kernel_ended: {type: boolean, description: "The kernel ended during this cell, so the next starts without variables."}
        truncated: {type: boolean, description: Some text or some results are left out.}
        started_at: {$ref: "#/components/schemas/Time"}
        ended_at: {$ref: "#/components/schemas/Time"}
    Execution:
      type: object
      description: An ended cell with all that it reported. It has an error unless its status is ok.
      additionalProperties: false
      required: [id, context, language, generation, status, execution_count, truncated, started_at, stdout, stderr, results]
      properties:
        <<: *cellFields
        stdout: {type: string}
        stderr: {type: string}
        results: {type: array, items: {$ref: "#/components/schemas/CellResult"}}
        error: {$ref: "#/components/schemas/CellError"}
    CellResult:
      type: object
      description: >-
        One thing that a cell showed, by MIME type. A value is a string, which for an image other than SVG or for a PDF
        is base64, or any JSON for a type that ends in json. A DataFrame has application/vnd.berth.table+json, with
        columns, index, rows and total_rows. The key main is true in the value of the cell's last expression.
      additionalProperties: true
    CellError:
      type: object
      additionalProperties: false
      required: [name, value, traceback]
      properties:
        name: {type: string}
        value: {type: string}
        traceback: {type: string, description: "Plain text, which may be empty."}
    CellEvent:
      type: object
      description: Start and end have cell, stdout and stderr have text, and the others the field of their name.
      additionalProperties: false
      required: [type, id]
      properties:
        type: {type: string, enum: [start, stdout, stderr, result, error, end]}
        id: {$ref: "#/components/schemas/Count"}
        text: {type: string}
        result: {$ref: "#/components/schemas/CellResult"}
        error: {$ref: "#/components/schemas/CellError"}
        cell: {$ref: "#/components/schemas/Cell"}
    ContextRequest:
      type: object
      description: A name is made up if none is given. The language is by default python.
      additionalProperties: false
      properties:
        name: {$ref: "#/components/schemas/Name"}
        language: {$ref: "#/components/schemas/Language"}
        cwd: {type: string, description: Where each of its kernels starts.}
        user: {type: string}
    CodeContext:
      type: object
      description: A set of variables, in which cells run one after another. Its cwd and user are as they were asked for.
      additionalProperties: false
      required: [name, language, created_at, busy]
      properties:
        name: {$ref: "#/components/schemas/Name"}
        language: {$ref: "#/components/schemas/Language"}
        cwd: {type: string}
        user: {type: string}
        created_at: {$ref: "#/components/schemas/Time"}
        busy: {type: boolean, description: A cell runs in it.}
    ContextList:
      type: object
      additionalProperties: false
      required: [contexts]
      properties:
        contexts: {type: array, items: {$ref: "#/components/schemas/CodeContext"}}

    FileInfo:
      type: object
      additionalProperties: false
      required: [path, name, type, size, mode, uid, gid, modified_at]
      properties:
        path: {type: string, pattern: "^/", description: With the symbolic links of its folders resolved.}
        name: {type: string}
        type: {type: string, enum: [file, folder, symlink, other]}
        size: {$ref: "#/components/schemas/Count"}
        mode: {$ref: "#/components/schemas/Mode"}
        uid: {$ref: "#/components/schemas/Count"}
        gid: {$ref: "#/components/schemas/Count"}
        modified_at: {$ref: "#/components/schemas/Time"}
        target: {type: string, description: Where a symbolic link points.}
        version: {type: string, pattern: '^[0-9a-f]{64}$', description: "The SHA-256 of the content: after an upload or an edit, or if asked for."}
        details: {$ref: "#/components/schemas/FileDetails"}
    FileDetails:
      type: object
      additionalProperties: false
      required: [owner, group]
      properties:
        owner: {type: string, description: "A name, or the number if it has none."}
        group: {type: string}
        resolved: {$ref: "#/components/schemas/ResolvedLink"}
        attributes: {$ref: "#/components/schemas/Strings"}
    ResolvedLink:
      type: object
      description: Where a symbolic link leads in the end.
      additionalProperties: false
      required: [path, type, mode]
      properties:
        path: {type: string, pattern: "^/"}
        type: {type: string, enum: [file, folder, symlink, other]}
        mode: {$ref: "#/components/schemas/Mode"}
    FileList:
      type: object
      additionalProperties: false
      required: [files]
      properties:
        files: {type: array, maxItems: 1000, items: {$ref: "#/components/schemas/FileInfo"}}
        next_cursor: {type: string, description: "Absent on the last page. Any other may be short or empty, if its time ran out."}
        skipped: {type: array, maxItems: 100, items: {$ref: "#/components/schemas/SkippedFile"}}
        skipped_count: {type: integer, description: "How many were skipped for this page, listed or not."}
    SkippedFile:
      type: object
      description: Something below a folder that could not be read, or not all of it.
      additionalProperties: false
      required: [path, code, detail]
      properties:
        path: {type: string, pattern: "^/"}
        code: {$ref: "#/components/schemas/Code"}
        detail: {type: string}
    SkippedFiles:
      type: object
      description: What a tar lacks.
      additionalProperties: false
      properties:
        skipped: {type: array, maxItems: 100, items: {$ref: "#/components/schemas/SkippedFile"}}
        skipped_count: {type: integer, description: "How many were skipped, listed or not."}
    SearchMatch:
      type: object
      additionalProperties: false
      required: [path, line, text]
      properties:
        path: {type: string, pattern: "^/"}
        line: {type: integer, minimum: 1}
        text: {type: string, description: "The line, without its ending. Of a long one, 500 bytes around the match."}
        before: {type: array, maxItems: 10, items: {type: string}}
        after: {type: array, maxItems: 10, items: {type: string}}
        cut: {type: boolean, description: One of these lines is longer than is shown.}
    SearchResult:
      type: object
      additionalProperties: false
      required: [matches, truncated]
      properties:
        matches: {type: array, maxItems: 1000, items: {$ref: "#/components/schemas/SearchMatch"}}
        truncated: {type: boolean, description: "The search stopped at its limit of matches, bytes or time."}
        next_cursor: {type: string, description: Goes on with a search that was truncated.}
        skipped: {type: array, maxItems: 100, items: {$ref: "#/components/schemas/SkippedFile"}}
        skipped_count: {type: integer, description: "How many were skipped, listed or not."}
    FileEdit:
      type: object
      additionalProperties: false
      required: [old, new]
      properties:
        old: {type: string, minLength: 1}
        new: {type: string}
    FileChange:
      type: object
      description: One line of a watch's output. The first is ready. A rename has the old name, and a create follows with the new, or a write if it replaces a file.
      additionalProperties: false
      required: [op, path]
      properties:
        op: {type: string, enum: [ready, create, write, remove, rename, chmod, overflow, unreadable, polled]}
        path: {type: string}
        poll: {type: string, description: The line of input that a polled answers.}

    PreviewRequest:
      type: object
      description: The ttl is an hour by default, and from a second to a week.
      additionalProperties: false
      required: [port]
      properties:
        port: {$ref: "#/components/schemas/Port"}
        ttl: {$ref: "#/components/schemas/Duration"}
        public_host: {type: boolean, description: "The server sees the preview's own address in every header, in place of localhost."}
    Preview:
      type: object
      description: Whoever has the link can use that port.
      additionalProperties: false
      required: [url, expires_at, direct_url, direct_headers]
      properties:
        url: {type: string}
        direct_url: {type: string, description: "With direct_headers, the link for programs that cannot resolve the host name in url."}
        direct_headers: {type: object, additionalProperties: {type: string}}
        expires_at: {$ref: "#/components/schemas/Time"}

    ForkRequest:
      type: object
      description: What is left out is as the parent has it, but for the ttl, which counts from the fork.
      additionalProperties: false
      properties:
        count: {type: integer, minimum: 1, maximum: 64, default: 1, description: More than 1 only for .../forks.}
        secrets: {type: boolean, description: Hand the parent's secrets to the fork.}
        metadata: {type: object, description: Added to the parent's., additionalProperties: {type: string}}
        idle_timeout: {$ref: "#/components/schemas/Duration"}
        ttl: {$ref: "#/components/schemas/Duration"}
        paused: {type: boolean, description: Leave the fork asleep until it is used.}
        limits: {$ref: "#/components/schemas/Limits"}
        restart: {type: boolean, description: "Boot the parent's files, with only its services. A new vcpus, memory_mib or disk_mib needs this."}
    SnapshotRequest:
      type: object
      description: Without a name, the snapshot gets a random one.
      additionalProperties: false
      properties:
        name: {$ref: "#/components/schemas/Name"}
    Snapshot:
      type: object
      additionalProperties: false
      required: [name, session, subject, template, limits, driver, created_at]
      properties:
        name: {$ref: "#/components/schemas/Name"}
        session: {$ref: "#/components/schemas/Name"}
        subject: {type: string, description: The owner of that session.}
        issuer: {type: string, description: The issuer of that subject. Absent for a legacy owner.}
        template: {type: string}
        limits: {$ref: "#/components/schemas/Limits"}
        isolation: {$ref: "#/components/schemas/Isolation"}
        driver: {type: string}
        files_only: {type: boolean, description: "It has no memory, so a session from it is booted."}
        created_at: {$ref: "#/components/schemas/Time"}
    SnapshotList:
      type: object
      additionalProperties: false
      required: [snapshots]
      properties:
        snapshots: {type: array, items: {$ref: "#/components/schemas/Snapshot"}}
        next_cursor: {type: string, description: Absent on the last page.}
    RollbackRequest:
      type: object
      additionalProperties: false
      required: [snapshot]
      properties:
        snapshot: {$ref: "#/components/schemas/Name"}

    VolumeSize: {type: integer, minimum: 16, maximum: 65536, description: In MiB. The default is 1024.}
    VolumeRequest:
      type: object
      additionalProperties: false
      required: [name]
      properties:
        name: {$ref: "#/components/schemas/Name"}
        size_mib: {$ref: "#/components/schemas/VolumeSize"}
        shared: {type: boolean, description: Let every user of the tenant see it and mount it read-only.}
    Volume:
      type: object
      description: updated_at is when its content was last replaced.
      additionalProperties: false
      required: [name, size_mib, subject, shared, created_at, updated_at]
      properties:
        name: {$ref: "#/components/schemas/Name"}
        size_mib: {$ref: "#/components/schemas/VolumeSize"}
        subject: {type: string, description: Who made it.}
        issuer: {type: string, description: The issuer of that subject. Absent for a legacy owner.}
        shared: {type: boolean}
        held_by: {type: string, description: The session that has it mounted writable.}
        created_at: {$ref: "#/components/schemas/Time"}
        updated_at: {$ref: "#/components/schemas/Time"}
    VolumeList:
      type: object
      additionalProperties: false
      required: [volumes]
      properties:
        volumes: {type: array, items: {$ref: "#/components/schemas/Volume"}}

    Recipe:
      type: object
      description: How a template is made. It has one of from, image and dockerfile, or comes with an uploaded image, or with a context that has a Dockerfile.
      additionalProperties: false
      properties: &recipeFields
        from: {type: string, description: "A template, as in default or data:3."}
        image: {type: string, maxLength: 512, description: An OCI image in a registry.}
        dockerfile: {type: string, description: The text of a Dockerfile.}
        build_args: {$ref: "#/components/schemas/Strings"}
        target: {type: string, description: "The stage of the Dockerfile to build, by default the last."}
        files: {type: array, maxItems: 100, description: Copied from the context before anything is installed., items: {$ref: "#/components/schemas/RecipeFile"}}
        upgrade: {type: boolean, description: Install apt's updates first. A rebuild always does.}
        packages: {$ref: "#/components/schemas/PackageLists"}
        steps: {type: array, maxItems: 100, description: Shell commands that run as root after the packages are installed., items: {type: string}}
        network: {$ref: "#/components/schemas/Network"}
        limits: {$ref: "#/components/schemas/MachineSize"}
        env: {$ref: "#/components/schemas/Strings"}
        user: {type: string}
        workdir: {type: string, pattern: "^/"}
        start: {$ref: "#/components/schemas/StartCommand"}
        isolation: {type: string, enum: [microvm], description: "Binds the build, the template's sessions, and templates made from it."}
    RecipeFile:
      type: object
      description: Something that a recipe copies from its context, as COPY does.
      additionalProperties: false
      required: [from]
      properties:
        from: {type: string, description: "A file, a folder, or a pattern with wildcards."}
        to: {type: string, description: "It starts from the workdir, which is the default."}
        owner: {type: string, description: "A user, or user:group. The default is root."}
        mode: {type: string, description: As for chmod.}
    PackageLists:
      type: object
      description: Packages as each installer takes them, with or without versions.
      additionalProperties: false
      properties:
        apt: {type: array, maxItems: 500, items: {type: string}}
        pip: {type: array, maxItems: 500, items: {type: string}}
        npm: {type: array, maxItems: 500, items: {type: string}}
    MachineSize:
      type: object
      description: Zero asks for the default.
      additionalProperties: false
      properties:
        vcpus: {type: integer}
        memory_mib: {type: integer}
        disk_mib: {type: integer}
    StartCommand:
      type: object
      description: A program that every session of a template finds running. The timeout is 2m by default, and at most 10m.
      additionalProperties: false
      required: [command]
      properties:
        command: {type: string}
        ready: {type: string, description: A command that succeeds once it is ready.}
        port: {$ref: "#/components/schemas/Port"}
        timeout: {$ref: "#/components/schemas/Duration"}
    RegistryCredentials:
      type: object
      description: They sign in to the image's registry for one build, and are not stored.
      additionalProperties: false
      required: [username, password]
      properties:
        username: {type: string}
        password: {type: string, format: password}
        host: {type: string, description: The only registry that gets them. It is needed if a Dockerfile names several.}
    BuildRequest:
      type: object
      description: A Recipe, and what is for this build alone. Secrets has values by id.
      additionalProperties: false
      properties:
        <<: *recipeFields
        credentials: {$ref: "#/components/schemas/RegistryCredentials"}
        secrets: {$ref: "#/components/schemas/Strings"}
        no_cache: {type: boolean, description: Run every step of the Dockerfile.}
        ignore: {type: string, description: Read in place of the context's .dockerignore file.}
        uploads: {type: array, maxItems: 500, description: Tars that were sent before. Each is the folder of its name in the context., items: {$ref: "#/components/schemas/Name"}}
        tags: {type: array, maxItems: 32, description: "They move to the new version. With none, the tag default does.", items: {$ref: "#/components/schemas/Name"}}
    NewBuild:
      type: object
      description: Its tags and limits are for a start that gives none.
      additionalProperties: false
      required: [template]
      properties: &newBuildFields
        template: {$ref: "#/components/schemas/Name"}
        tags: {type: array, maxItems: 32, items: {$ref: "#/components/schemas/Name"}}
        limits: {$ref: "#/components/schemas/MachineSize"}
    Build:
      type: object
      description: A build that goes on without its caller.
      additionalProperties: false
      required: [id, template, state, created_at]
      properties:
        id: {type: string, description: A UUID.}
        <<: *newBuildFields
        state: {type: string, enum: [waiting, running, succeeded, failed]}
        version: {type: integer, description: The one that it made.}
        problem: {$ref: "#/components/schemas/Problem"}
        created_at: {$ref: "#/components/schemas/Time"}
        ended_at: {$ref: "#/components/schemas/Time"}
    BuildList:
      type: object
      additionalProperties: false
      required: [builds]
      properties:
        builds: {type: array, items: {$ref: "#/components/schemas/Build"}}
    BuildLog:
      type: object
      additionalProperties: false
      required: [build, entries]
      properties:
        build: {$ref: "#/components/schemas/Build"}
        entries: {type: array, items: {$ref: "#/components/schemas/BuildLogEntry"}}
    BuildLogEntry:
      type: object
      additionalProperties: false
      required: [at]
      properties:
        at: {$ref: "#/components/schemas/Time"}
        step: {type: string, description: What began.}
        output: {type: string, description: "A line that it printed, without the line's end."}
    Tag:
      type: object
      description: A name for one version of a template, which can be moved to another.
      additionalProperties: false
      required: [name, version, set_at]
      properties:
        name: {$ref: "#/components/schemas/Name"}
        version: {type: integer}
        build: {type: string, description: "The background build that made the version, if one did."}
        set_at: {$ref: "#/components/schemas/Time"}
    TagChange:
      type: object
      additionalProperties: false
      properties:
        set: {type: array, maxItems: 32, items: {$ref: "#/components/schemas/Name"}}
        remove: {type: array, maxItems: 32, items: {$ref: "#/components/schemas/Name"}}
    RebuildRequest:
      type: object
      additionalProperties: false
      properties:
        credentials: {$ref: "#/components/schemas/RegistryCredentials"}
        secrets: {$ref: "#/components/schemas/Strings"}
    BuildEvent:
      type: object
      description: One line of the answer to a build. An empty one only shows that the build goes on.
      additionalProperties: false
      properties:
        step: {type: string, description: What begins now.}
        output: {type: string, description: Some of what the step printed.}
        template: {$ref: "#/components/schemas/Template"}
        problem: {$ref: "#/components/schemas/Problem"}
    Template:
      type: object
      description: One version. A list has only the fields up to build.
      additionalProperties: false
      required: [name, version, shared]
      properties:
        name: {$ref: "#/components/schemas/Name"}
        version: {type: integer, description: Zero for the built-in template.}
        versions: {type: array, description: "All that exist, oldest first.", items: {type: integer}}
        shared: {type: boolean}
        created_at: {$ref: "#/components/schemas/Time"}
        tags: {type: array, description: "Those of all its versions, by name.", items: {$ref: "#/components/schemas/Tag"}}
        build: {type: string, description: "The background build that made it, if one did."}
        recipe: {$ref: "#/components/schemas/Recipe"}
        source: {type: string, description: "The template and version, or the image's digest, that it was made from."}
        used_context: {type: boolean, description: "It took files from a context, which was not kept."}
        secrets: {type: array, description: The ids of those that its steps were given., items: {type: string}}
        kernel: {type: string, description: As uname -r prints it.}
        own_kernel: {type: boolean, description: The kernel was uploaded with the recipe.}
        bytes: {$ref: "#/components/schemas/Count"}
        env: {$ref: "#/components/schemas/Strings"}
        user: {type: string}
        workdir: {type: string}
        chose_workspace: {type: boolean, description: The workdir is /workspace because the template asked for that.}
        start: {$ref: "#/components/schemas/StartCommand"}
        packages: {type: array, items: {$ref: "#/components/schemas/InstalledPackage"}}
    InstalledPackage:
      type: object
      additionalProperties: false
      required: [manager, name, version]
      properties:
        manager: {type: string, enum: [apt, apk, pip, npm]}
        name: {type: string}
        version: {type: string}
    TemplateList:
      type: object
      additionalProperties: false
      required: [templates]
      properties:
        templates: {type: array, items: {$ref: "#/components/schemas/Template"}}

    AuditKind:
      type: string
      enum: [
        session.created, session.state, session.updated, session.checkpoint, session.forked, session.snapshot, session.cleared,
        attachment.opened, attachment.closed, process.started, process.ended, network.lookup, network.connection, package, file,
        workspace.changed, request.refused, audit.dropped, cell.started, cell.ended]
    AuditEvent:
      type: object
      description: docs/reference/observability.md says which fields each kind has.
      additionalProperties: false
      required: [id, at, kind, tenant, session]
      properties:
        id: {type: string, description: "Orders a session's events, and resumes its trail after this one."}
        cursor: {type: string, description: "Only in the tenant's stream, which it resumes after this event."}
        at: {$ref: "#/components/schemas/Time"}
        kind: {$ref: "#/components/schemas/AuditKind"}
        tenant: {type: string}
        session: {type: string}
        owner: {type: string, description: The subject that created the session.}
        owner_issuer: {type: string, description: The issuer of that subject. Absent for a legacy owner.}
        subject: {type: string, description: "Who asked, where someone did."}
        issuer: {type: string, description: The issuer of that subject.}
        request_id: {type: string}
        host: {type: string}
        state: {$ref: "#/components/schemas/State"}
        reason: {$ref: "#/components/schemas/Reason"}
        template: {type: string}
        process: {type: string}
        command: {type: string}
        status: {$ref: "#/components/schemas/Status"}
        exit_code: {type: integer}
        name: {type: string}
        address: {type: string}
        port: {$ref: "#/components/schemas/Port"}
        registry: {type: string}
        version: {type: string}
        source: {type: string}
        op: {type: string}
        path: {type: string}
        paths: {type: array, items: {type: string}}
        truncated: {type: boolean, description: "Some text, or paths, was cut short."}
        reported_by_guest: {type: boolean, description: Root in the guest could have made it up.}
        result: {type: string, enum: [allowed, refused, failed]}
        code: {$ref: "#/components/schemas/Code"}
        detail: {type: string}
        count: {type: integer}
        bytes: {$ref: "#/components/schemas/Count"}
        bytes_sent: {$ref: "#/components/schemas/Count"}
        bytes_received: {$ref: "#/components/schemas/Count"}
    AuditList:
      type: object
      additionalProperties: false
      required: [events]
      properties:
        events: {type: array, items: {$ref: "#/components/schemas/AuditEvent"}}
        next_cursor: {type: string, description: Absent on the last page.}

    Quota: {type: integer, minimum: 0, maximum: 1000000}
    Quotas:
      type: object
      description: How much a tenant, or one of its users, has at once. Running counts sessions with a machine, and stored all that are not deleted.
      additionalProperties: false
      properties:
        running: {$ref: "#/components/schemas/Quota"}
        stored: {$ref: "#/components/schemas/Quota"}
        sockets: {$ref: "#/components/schemas/Quota"}
        creates_per_second: {$ref: "#/components/schemas/Quota"}
    Defaults:
      type: object
      description: What a tenant's sessions get unless they ask otherwise.
      additionalProperties: false
      properties:
        template: {type: string}
        limits: {$ref: "#/components/schemas/Limits"}
        idle_timeout: {$ref: "#/components/schemas/Duration"}
        job_timeout: {$ref: "#/components/schemas/Duration"}
        network: {$ref: "#/components/schemas/AllowList"}
    TenantSettings:
      type: object
      description: What is left out is as the hosts' settings have it. The user_quotas bind each subject.
      additionalProperties: false
      properties: &tenantFields
        quotas: {$ref: "#/components/schemas/Quotas"}
        user_quotas: {$ref: "#/components/schemas/Quotas"}
        max_limits: {$ref: "#/components/schemas/Limits"}
        max_ttl: {$ref: "#/components/schemas/Duration"}
        isolations:
          type: array
          description: Those that a new session may have.
          minItems: 1
          maxItems: 2
          items: {$ref: "#/components/schemas/Isolation"}
        max_network: {$ref: "#/components/schemas/AllowList"}
        paused_retention: {$ref: "#/components/schemas/Duration"}
        defaults: {$ref: "#/components/schemas/Defaults"}
    Tenant:
      type: object
      additionalProperties: false
      required: [name]
      properties:
        name: {$ref: "#/components/schemas/Name"}
        <<: *tenantFields
        updated_at: {$ref: "#/components/schemas/Time"}
        deleted_at: {$ref: "#/components/schemas/Time"}
    TenantList:
      type: object
      additionalProperties: false
      required: [tenants]
      properties:
        tenants: {type: array, items: {$ref: "#/components/schemas/Tenant"}}
        next_cursor: {type: string, description: Absent on the last page.}
    HostRuntime:
      type: object
      additionalProperties: false
      required: [platform, isolation, accelerator]
      properties:
        platform: {type: string, description: Equal for runtimes that can wake each other's sessions.}
        isolation: {$ref: "#/components/schemas/Isolation"}
        accelerator: {type: string}
        wake_only: {type: boolean, description: "It takes no new sessions, since the operator has not agreed to emulation."}
    Host:
      type: object
      additionalProperties: false
      required: [id, name, state, url, platform, capacity_mib, free_mib, awake]
      properties:
        id: {type: string, description: New at every start.}
        name: {type: string, description: What its sessions show as their host.}
        state: {type: string, enum: [ready, draining, drained]}
        url: {type: string, description: Where gateways reach it.}
        runtimes: {type: array, description: "Those that it offers, best first.", items: {$ref: "#/components/schemas/HostRuntime"}}
        platform: {type: string, description: That of its first runtime.}
        capacity_mib: {type: integer}
        free_mib: {type: integer}
        disk_full: {type: boolean, description: It takes no sessions for want of room on its disk.}
        awake: {type: integer, description: How many sessions have a machine on it.}
    HostList:
      type: object
      additionalProperties: false
      required: [hosts]
      properties:
        hosts: {type: array, items: {$ref: "#/components/schemas/Host"}}
