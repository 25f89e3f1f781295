AGENT := vmhost/internal/template/agent/berth-agent

.PHONY: agent
agent:
	CGO_ENABLED=0 GOOS=linux GOARCH=amd64 go build -trimpath -buildvcs=false -ldflags '-s -w' -o $(AGENT) ./vmhost/cmd/berth-agent
