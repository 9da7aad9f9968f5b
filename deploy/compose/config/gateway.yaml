state: "postgresql://gateway:${file:/run/secrets/database-password}@postgres/gateway"
admin_token: "${file:/run/secrets/admin-token}"
# Besides localhost and addresses, the names by which the gateway may be reached.
allowed_hosts: [gateway]
