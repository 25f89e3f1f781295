package protocol

import "time"

// Quotas bounds how much a tenant, or one of its users, has at once. Zero is no limit.
type Quotas struct {
	// Running counts sessions that have a machine, and Stored all that are not deleted.
	Running          int `json:"running,omitempty" min:"0" max:"1000000"`
	Stored           int `json:"stored,omitempty" min:"0" max:"1000000"`
	Sockets          int `json:"sockets,omitempty" min:"0" max:"1000000"`
	CreatesPerSecond int `json:"creates_per_second,omitempty" min:"0" max:"1000000"`
}

// MaxQuota is the greatest value of any quota.
const MaxQuota = 1_000_000

// MaxQueue is the longest that a request may ask to wait for room.
const MaxQueue = 5 * time.Minute

// TenantSettings is the body of PUT /v1/tenants/{tenant}. What it leaves out is as the hosts' settings have it.
type TenantSettings struct {
	Quotas Quotas `json:"quotas,omitzero"`
	// UserQuotas bind each subject of the tenant.
	UserQuotas Quotas   `json:"user_quotas,omitzero"`
	MaxLimits  Limits   `json:"max_limits,omitzero"`
	MaxTTL     Duration `json:"max_ttl,omitempty"`
	// Isolations are those that a new session may have.
	Isolations []Isolation `json:"isolations,omitzero"`
	// MaxNetwork is the most that a session may be allowed. An empty list is nothing.
	MaxNetwork      []string `json:"max_network,omitzero"`
	PausedRetention Duration `json:"paused_retention,omitempty"`
	Defaults        Defaults `json:"defaults,omitzero"`
}

// Tenant is the settings that an operator has given one. A tenant needs none to be used.
type Tenant struct {
	Name string `json:"name"`
	TenantSettings
	UpdatedAt time.Time `json:"updated_at,omitzero"`
	// DeletedAt is set once it has been deleted. Its name is never used again.
	DeletedAt time.Time `json:"deleted_at,omitzero"`
}

// TenantList is one page of GET /v1/tenants, in order of name.
type TenantList struct {
	Tenants    []Tenant `json:"tenants"`
	NextCursor string   `json:"next_cursor,omitempty"`
}
