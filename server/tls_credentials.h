// A server's side of TLS, with certificates that may change while it runs.
#pragma once

#include <memory>
#include <string>

#include "server/reloaded.h"
#include "support/pem.h"

namespace grpc {
class ServerCredentials;
}

namespace kfuse {

struct ServerTls {
  TlsIdentity identity;
  // If it is not empty, a caller needs a certificate that one of these has signed.
  std::string client_authorities;
};

// Each handshake uses what `tls` holds at that moment.
std::shared_ptr<grpc::ServerCredentials> tls_credentials(
    std::shared_ptr<const Reloaded<ServerTls>> tls);

}  // namespace kfuse
