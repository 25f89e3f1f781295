openapi: 3.0.3
info:
  title: Berth
  version: "1"
  description: >-
    Linux microVMs behind HTTP and one WebSocket. A request that needs the guest wakes a sleeping session.
    Every response has an X-Request-Id, and every failure is a problem document. A response that fails after it
    has begun breaks its connection. docs/protocol.md describes the sockets, and docs/limits.md every limit.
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
      security: []
      responses:
        "200": {$ref: "#/components/responses/Text"}
        default: {$ref: "#/components/responses/Problem"}

  /v1/sessions:
    post:
      operationId: createSession
      summary: Create a session, and return it once it can run a command
      parameters:
        - name: Idempotency-Key
          in: header
          description: A key that was used before returns the session that it made.
          schema: {type: string, maxLength: 256}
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
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 200, default: 50}}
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
      summary: Change timeouts, ttl or metadata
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
      description: An ephemeral session refuses with conflict.
      responses:
        "200": {$ref: "#/components/responses/Session"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sessions/{id}/resume:
    parameters:
      - $ref: "#/components/parameters/Session"
    post:
      operationId: resumeSession
      summary: Wake a paused session, or restore a crashed one in a new generation
      responses:
        "200": {$ref: "#/components/responses/Session"}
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
      summary: Revoke every token minted for the session so far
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
      summary: End a process and all its descendants, and wait for that
      responses:
        "200": {$ref: "#/components/responses/Process"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sessions/{id}/processes/{pid}/signal:
    parameters: *process
    post:
      operationId: signalProcess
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

  /v1/sessions/{id}/files:
    parameters: &file
      - $ref: "#/components/parameters/Session"
      - $ref: "#/components/parameters/Path"
      - $ref: "#/components/parameters/User"
    get:
      operationId: downloadFile
      summary: Download a file, or one range of it
      parameters:
        - {name: Range, in: header, description: "One range, such as bytes=0-99. Anything else is ignored.", schema: {type: string}}
      responses:
        "200":
          description: The file.
          headers:
            Berth-File-Mode: {$ref: "#/components/headers/FileMode"}
            Content-Length: {$ref: "#/components/headers/Length"}
            Last-Modified: {required: true, schema: {type: string}}
            Accept-Ranges: {required: true, schema: {type: string, enum: [bytes]}}
          content:
            application/octet-stream:
              schema: {$ref: "#/components/schemas/Bytes"}
        "206":
          description: The range.
          headers:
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
      summary: Replace or make a file, all at once or not at all
      description: Makes missing folders, and follows a symbolic link. An existing file keeps its mode and owner; a new one gets 644.
      parameters:
        - $ref: "#/components/parameters/Mode"
      requestBody:
        content:
          application/octet-stream:
            schema: {$ref: "#/components/schemas/Bytes"}
      responses:
        "200": {$ref: "#/components/responses/FileInfo"}
        default: {$ref: "#/components/responses/Problem"}
    delete:
      operationId: removeFile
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
      summary: Describe a path, without following a final link
      responses:
        "200": {$ref: "#/components/responses/FileInfo"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sessions/{id}/files/list:
    parameters: *file
    get:
      operationId: listFolder
      summary: List a folder in order of name
      parameters:
        - $ref: "#/components/parameters/Cursor"
      responses:
        "200":
          description: One page.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/FileList"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sessions/{id}/files/mkdir:
    parameters: *file
    post:
      operationId: makeFolder
      summary: Make a folder and its parents, unless they exist
      parameters:
        - $ref: "#/components/parameters/Mode"
      responses:
        "200": {$ref: "#/components/responses/FileInfo"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sessions/{id}/files/move:
    parameters: *file
    post:
      operationId: moveFile
      summary: Move a file or a folder, replacing a file
      parameters:
        - {name: to, in: query, required: true, schema: {$ref: "#/components/schemas/Path"}}
      responses:
        "200": {$ref: "#/components/responses/FileInfo"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/sessions/{id}/files/archive:
    parameters: *file
    get:
      operationId: downloadArchive
      summary: Download a folder's contents as a tar
      responses:
        "200":
          description: The tar.
          content:
            application/x-tar:
              schema: {$ref: "#/components/schemas/Bytes"}
        default: {$ref: "#/components/responses/Problem"}
    put:
      operationId: uploadArchive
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

components:
  securitySchemes:
    token: {type: http, scheme: bearer, bearerFormat: JWT}

  parameters:
    Session: {name: id, in: path, required: true, schema: {$ref: "#/components/schemas/Name"}}
    Process: {name: pid, in: path, required: true, schema: {$ref: "#/components/schemas/Name"}}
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
    Mode: {name: mode, in: query, description: "In octal, such as 755.", schema: {type: string, pattern: '^0*[0-7]{1,3}$'}}

  headers:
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
    FileInfo:
      description: The file as it is now.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/FileInfo"}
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
    Path: {type: string, minLength: 1, maxLength: 4095, description: In UTF-8. A relative path starts at /workspace.}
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
    Status: {type: string, enum: [running, exited, signaled, timed_out, out_of_memory, cpu_limit, killed, lost]}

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
        code:
          type: string
          enum: [
            invalid_request, invalid_frame, unknown_frame, token_missing, token_invalid, token_expired, token_revoked,
            forbidden, origin_not_allowed, route_not_found, session_not_found, process_not_found, template_not_found,
            method_not_allowed, heartbeat_timeout, conflict, generation_changed, session_crashed, process_ended,
            input_closed, input_gap, session_deleted, too_large, output_trimmed, program_not_found, cwd_not_found,
            user_not_found, start_failed, limit_exceeded, file_not_found, file_exists, not_a_file, not_a_folder,
            folder_not_empty, permission_denied, path_not_allowed, disk_full, invalid_archive, invalid_range, internal,
            snapshot_damaged, snapshot_incompatible, interrupted, unavailable, storage_unavailable, no_capacity, shutting_down]
        fault: {type: string, enum: [caller, platform]}
        session_id: {type: string}
        request_id: {type: string}
        retry_after: {type: integer, description: In seconds.}

    Session:
      type: object
      additionalProperties: false
      required: [id, state, reason, host, driver, accelerator, generation, tenant, subject, template, limits, idle_timeout, job_timeout, sudo, created_at]
      properties:
        id: {$ref: "#/components/schemas/Name"}
        state: {type: string, enum: [starting, running, pausing, paused, resuming, crashed, terminated]}
        reason:
          type: string
          enum: [
            created, requested, idle, shutdown, woken, pause_failed, restored, kernel_panic, guest_hung, guest_exited,
            vmm_killed, host_lost, unreadable, deleted, expired]
        detail: {type: string, description: The reason in words.}
        host: {type: string, description: Empty while the session is on no host.}
        driver: {type: string, description: firecracker or qemu.}
        accelerator: {type: string, description: kvm or emulated.}
        generation: {type: integer, description: "Changes when the machine goes back in time, as after a crash."}
        tenant: {type: string}
        subject: {type: string}
        template: {type: string}
        limits: {$ref: "#/components/schemas/Limits"}
        idle_timeout: {$ref: "#/components/schemas/Duration"}
        job_timeout: {$ref: "#/components/schemas/Duration"}
        metadata: {$ref: "#/components/schemas/Strings"}
        ephemeral: {type: boolean}
        sudo: {type: boolean}
        read_only_root: {type: boolean}
        files: {$ref: "#/components/schemas/FilePolicy"}
        created_at: {$ref: "#/components/schemas/Time"}
        expires_at: {$ref: "#/components/schemas/Time"}
        ended_at: {$ref: "#/components/schemas/Time"}
        stored_at: {$ref: "#/components/schemas/Time"}
        stored_bytes: {$ref: "#/components/schemas/Count"}
        awake_for: {type: array, items: {$ref: "#/components/schemas/Hold"}}
    Hold:
      type: object
      description: Something that keeps a session awake.
      additionalProperties: false
      required: [kind]
      properties:
        kind: {type: string, enum: [activity, request, command, job, cpu, no_idle_timeout]}
        process: {$ref: "#/components/schemas/Name"}
        until: {$ref: "#/components/schemas/Time"}
    Limits:
      type: object
      description: In a request, zero asks for the default.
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
    FilePolicy:
      type: object
      description: What the file routes reach. It does not bind commands. An absent list is everywhere, and an empty one nowhere.
      additionalProperties: false
      properties:
        writable: {type: array, maxItems: 32, items: {type: string, pattern: "^/"}}
        exportable: {type: array, maxItems: 32, items: {type: string, pattern: "^/"}}
    CreateRequest:
      type: object
      additionalProperties: false
      properties:
        template: {type: string}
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
    UpdateRequest:
      type: object
      description: Absent fields stay as they are. A ttl counts from when the session was created.
      additionalProperties: false
      properties:
        idle_timeout: {$ref: "#/components/schemas/Duration"}
        job_timeout: {$ref: "#/components/schemas/Duration"}
        metadata: {type: object, description: A key set to null is removed., additionalProperties: {type: string, nullable: true}}
        ttl: {$ref: "#/components/schemas/Duration"}
    SessionList:
      type: object
      additionalProperties: false
      required: [sessions]
      properties:
        sessions: {type: array, items: {$ref: "#/components/schemas/Session"}}
        next_cursor: {type: string, description: Absent on the last page.}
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
      description: In place of a command, report changes to files, with a FileChange on each line of stdout.
      additionalProperties: false
      required: [path]
      properties:
        path: {$ref: "#/components/schemas/Path"}
        recursive: {type: boolean}
    ProcessRequest:
      type: object
      description: Give command, argv or watch, or pty alone for the user's shell. The timeout counts time awake, and zero is never.
      additionalProperties: false
      properties:
        id: {$ref: "#/components/schemas/Name"}
        command: {type: string, description: A line for bash.}
        argv: {type: array, items: {type: string}}
        cwd: {type: string}
        env: {$ref: "#/components/schemas/Strings"}
        user: {type: string}
        timeout: {$ref: "#/components/schemas/Duration"}
        stdin: {type: boolean, description: Keep a command's input open.}
        background: {type: boolean, description: Let the session sleep while the command is quiet.}
        pty: {$ref: "#/components/schemas/Size"}
        shell: {type: string, description: "The named shell whose folder, variables and functions the command starts with, and leaves for the next."}
        watch: {$ref: "#/components/schemas/Watch"}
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
        background: {type: boolean}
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
    FileList:
      type: object
      additionalProperties: false
      required: [files]
      properties:
        files: {type: array, maxItems: 1000, items: {$ref: "#/components/schemas/FileInfo"}}
        next_cursor: {type: string, description: Absent on the last page.}
    FileChange:
      type: object
      description: One line of a watch's output. The first is ready. A rename has the old name, and a create follows with the new.
      additionalProperties: false
      required: [op, path]
      properties:
        op: {type: string, enum: [ready, create, write, remove, rename, chmod, overflow]}
        path: {type: string}
