#include "server/tls_credentials.h"

#include <grpc/grpc_security.h>
#include <grpcpp/security/server_credentials.h>

#include <utility>

namespace kfuse {
namespace {

// gRPC's own watcher of files takes a certificate whose key has not come yet, and then refuses
// everybody. Only its C API lets a server hand over what it has checked.
class ReloadingCredentials final : public grpc::ServerCredentials {
 public:
  explicit ReloadingCredentials(std::shared_ptr<const Reloaded<ServerTls>> tls)
      : tls_(std::move(tls)),
        credentials_(grpc_ssl_server_credentials_create_with_options(
                         grpc_ssl_server_credentials_create_options_using_config_fetcher(
                             tls_->get()->client_authorities.empty()
                                 ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                                 : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY,
                             fetch, this)),
                     grpc_server_credentials_release) {}

  void SetAuthMetadataProcessor(const std::shared_ptr<grpc::AuthMetadataProcessor>&) override {}

 private:
  int AddPortToServer(const std::string& address, grpc_server* server) override {
    return grpc_server_add_http2_port(server, address.c_str(), credentials_.get());
  }

  // gRPC calls it before each handshake, under a lock.
  static grpc_ssl_certificate_config_reload_status fetch(
      void* data, grpc_ssl_server_certificate_config** config) {
    auto& self = *static_cast<ReloadingCredentials*>(data);
    const std::shared_ptr<const ServerTls> tls = self.tls_->get();
    if (std::exchange(self.given_, tls) == tls) return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_UNCHANGED;
    const grpc_ssl_pem_key_cert_pair pair{tls->identity.key.c_str(),
                                          tls->identity.certificates.c_str()};
    // gRPC asserts that there are authorities, even if it asks no client for a certificate.
    const std::string& authorities =
        tls->client_authorities.empty() ? tls->identity.certificates : tls->client_authorities;
    *config = grpc_ssl_server_certificate_config_create(authorities.c_str(), &pair, 1);
    return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_NEW;
  }

  const std::shared_ptr<const Reloaded<ServerTls>> tls_;
  std::shared_ptr<const ServerTls> given_;
  const std::unique_ptr<grpc_server_credentials, void (*)(grpc_server_credentials*)> credentials_;
};

}  // namespace

std::shared_ptr<grpc::ServerCredentials> tls_credentials(
    std::shared_ptr<const Reloaded<ServerTls>> tls) {
  return std::make_shared<ReloadingCredentials>(std::move(tls));
}

}  // namespace kfuse
