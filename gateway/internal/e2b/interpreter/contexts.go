package interpreter

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/e2b/access"
	"github.com/berth-sh/berth/gateway/internal/e2b/wire"
	"github.com/berth-sh/berth/gateway/internal/frontend"
	"github.com/berth-sh/berth/protocol"
)

// codeContext is a context as the SDKs read it. Its id is Berth's name for it.
type codeContext struct {
	ID       string            `json:"id"`
	Language protocol.Language `json:"language"`
	Cwd      string            `json:"cwd"`
}

func describe(c protocol.CodeContext) codeContext {
	return codeContext{ID: c.Name, Language: c.Language, Cwd: cmp.Or(c.Cwd, home)}
}

// alwaysListed are the default contexts that a sandbox has from its start. Berth makes one at its first cell.
var alwaysListed = []protocol.Language{protocol.Python, protocol.JavaScript}

func isAlwaysListed(id string) bool { return slices.Contains(alwaysListed, protocol.Language(id)) }

// contextsOf returns the default contexts, and then the others, oldest first.
func contextsOf(ctx context.Context, sandbox access.Sandbox) ([]codeContext, error) {
	list, err := sandbox.Caller.ListContexts(ctx, sandbox.Session.ID)
	if err != nil {
		return nil, err
	}
	var contexts []codeContext
	for _, language := range alwaysListed {
		contexts = append(contexts, codeContext{ID: string(language), Language: language, Cwd: home})
	}
	for _, each := range list.Contexts {
		if i := slices.Index(alwaysListed, protocol.Language(each.Name)); i >= 0 {
			contexts[i] = describe(each)
		} else {
			contexts = append(contexts, describe(each))
		}
	}
	return contexts, nil
}

func noContext(id string) error {
	return protocol.ErrContextNotFound.Errorf("the sandbox has no context %.80q", id)
}

// requireContext keeps a cell from making a context of an id that was removed, or never was one.
func requireContext(ctx context.Context, sandbox access.Sandbox, id string) error {
	contexts, err := contextsOf(ctx, sandbox)
	if err == nil && !slices.ContainsFunc(contexts, func(c codeContext) bool { return c.ID == id }) {
		return noContext(id)
	}
	return err
}

func listContexts(c echo.Context, sandbox access.Sandbox) error {
	contexts, err := contextsOf(c.Request().Context(), sandbox)
	return frontend.Answer(c, http.StatusOK, contexts, err)
}

func createContext(c echo.Context, sandbox access.Sandbox) error {
	var body struct {
		Language string `json:"language"`
		Cwd      string `json:"cwd"`
	}
	if err := frontend.ReadJSON(c, &body); err != nil {
		return err
	}
	language, err := parseLanguage(body.Language)
	if err != nil {
		return err
	}
	request := protocol.ContextRequest{Name: newName("x_"), Language: language, Cwd: cmp.Or(body.Cwd, home)}
	made, err := createAsWhoMay(c.Request().Context(), sandbox, request)
	if err != nil {
		return err
	}
	return frontend.Answer(c, http.StatusOK, describe(*made), nil)
}

// createAsWhoMay gives root a context that the sandbox's user cannot start, as in /root. The SDKs cannot name a user,
// and expect every folder to be open. A sandbox with no sudo still refuses.
func createAsWhoMay(
	ctx context.Context, sandbox access.Sandbox, request protocol.ContextRequest,
) (*protocol.CodeContext, error) {
	made, err := sandbox.Caller.CreateContext(ctx, sandbox.Session.ID, request)
	if !errors.Is(err, protocol.ErrStartFailed) || request.Cwd == home {
		return made, err
	}
	request.User = "root"
	if made, rootErr := sandbox.Caller.CreateContext(ctx, sandbox.Session.ID, request); rootErr == nil {
		return made, nil
	}
	return nil, err
}

// newName names what a call makes, so that a second attempt makes no other.
func newName(prefix string) string { return prefix + strings.ToLower(rand.Text()) }

func restartContext(c echo.Context, sandbox access.Sandbox) error {
	return changeContext(c, func(id string) error {
		_, err := sandbox.Caller.RestartContext(c.Request().Context(), sandbox.Session.ID, id)
		return err
	})
}

func deleteContext(c echo.Context, sandbox access.Sandbox) error {
	return changeContext(c, func(id string) error {
		return sandbox.Caller.DeleteContext(c.Request().Context(), sandbox.Session.ID, id)
	})
}

func changeContext(c echo.Context, change func(id string) error) error {
	id := c.Param("context")
	if !protocol.ValidName(id) {
		return noContext(id)
	}
	err := change(id)
	if errors.Is(err, protocol.ErrContextNotFound) && isAlwaysListed(id) {
		err = nil // it has no variables to forget
	}
	return wire.Done(c, err)
}
