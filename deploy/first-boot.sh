#!/bin/sh
# Installs, enrols and enables the agent on a new host. Run it as root, as cloud-init's `runcmd`
# does. Running it again is safe, and keeps the enrolment.
set -eu

: "${PACKAGE:?must be the path or URL of a Consortium wheel}"
: "${TOKEN_FILE:=/run/consortium-token}"
: "${NAME:=$(uname -n)}"
: "${ALLOW:=}"
: "${PREFIX:=/opt/consortium}"
: "${DATA:=/var/lib/consortium-agent}"
: "${UNITS:=/etc/systemd/system}"
: "${TRIES:=30}"
: "${PAUSE:=10}"
agent=$PREFIX/bin/consortium-agent

# The network, or the server, may come up after this host does.
patiently() {
    tries=$TRIES
    until "$@"; do
        code=$?
        tries=$((tries - 1))
        # 2 is a wrong call or a damaged token, which waiting does not mend.
        if [ "$code" -eq 2 ] || [ "$tries" -le 0 ]; then
            exit "$code"
        fi
        sleep "$PAUSE"
    done
}

if [ ! -x "$agent" ]; then
    python3 -m venv "$PREFIX"
    patiently "$PREFIX/bin/pip" install --quiet "$PACKAGE"
fi

if [ ! -e "$DATA/identity.toml" ]; then
    patiently "$agent" enroll --token-file "$TOKEN_FILE" --data "$DATA" \
        --name "$NAME" --allow "$ALLOW"
fi
rm -f "$TOKEN_FILE"

unit=$("$agent" service-file systemd --data "$DATA")
printf '%s\n' "$unit" >"$UNITS/consortium-agent.service"
systemctl daemon-reload
systemctl enable --now --no-block consortium-agent.service
