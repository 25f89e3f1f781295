// Command agentloop is an agent's loop on one socket. The session sleeps while
// the model thinks, and each command wakes it with its shell as it was.
//
//	BERTH_TOKEN=$(berth token) go run ./protocol/client/examples/agentloop
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

// turns stands in for a model, which would choose each command from the output so far.
var turns = []string{
	"mkdir app && cd app && export GREETING=hello",
	`echo 'echo "$GREETING from $(basename "$PWD")"' >main.sh`,
	"sh main.sh",
}

func main() {
	if err := loop(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func loop(ctx context.Context) error {
	berth, err := client.FromEnv()
	if err != nil {
		return err
	}
	session, err := berth.CreateSession(ctx, protocol.CreateRequest{IdleTimeout: new(protocol.Duration(time.Second))})
	if err != nil {
		return err
	}
	defer func() { _ = berth.DeleteSession(ctx, session.ID) }()
	socket, err := berth.Connect(ctx, session.ID)
	if err != nil {
		return err
	}
	defer socket.Close()

	for _, command := range turns {
		if err := think(ctx, socket); err != nil {
			return err
		}
		fmt.Println("$", command)
		if err := run(ctx, socket, command); err != nil {
			return err
		}
	}
	return nil
}

// think takes as long as the session needs to fall asleep, as a real model's turn would.
func think(ctx context.Context, socket *client.Socket) error {
	for status := range socket.Statuses(ctx) {
		if status.Session.State == protocol.StatePaused {
			fmt.Println("(asleep)")
			return nil
		}
		if status.Connection == client.Closed {
			return status.Err
		}
	}
	return ctx.Err()
}

func run(ctx context.Context, socket *client.Socket, command string) error {
	process, err := socket.Start(ctx, protocol.ProcessRequest{Command: command, Shell: "agent"}, client.AttachOptions{})
	if err != nil {
		return err
	}
	for {
		switch event, err := process.Next(ctx); {
		case err != nil:
			return err
		case event.Kind == client.EventOutput:
			fmt.Print(string(event.Data))
		case event.Kind == client.EventExit:
			return nil
		}
	}
}
