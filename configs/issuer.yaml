# Accept tokens that Berth did not sign:  berth up --config configs/issuer.yaml
# An issuer has its default tenant, and no operator scope, unless it is given more. docs/reference/tokens.md has the rules.

allowed_origins:
  - https://app.example.com

issuers:
  # An OpenID Connect provider, whose tokens know nothing of Berth.
  - issuer: https://login.example.com/realms/staff # the exact iss claim
    audience: berth # must be in the aud claim
    jwks_url: https://login.example.com/realms/staff/protocol/openid-connect/certs
    claims:
      # audience: azp # where access tokens name only their client
      groups: realm_access.roles # a dot reaches into an object
    default_tenant: staff # the only tenant that it speaks for
    default_scopes: [sessions] # for a token that gets no scope in any other way
    group_scopes:
      platform-team: [admin]
    allowed_scopes: [sessions, admin] # whatever its tokens say

  # Your own backend can sign sub, tenant, scope and exp itself, with HS256.
  # The gateway reads the file as it starts. `openssl rand -hex 32` prints a good secret.
  # - issuer: https://app.example.com
  #   audience: berth
  #   secret_file: /etc/berth/app.secret
  #   allowed_tenants: ["*"] # or list them
