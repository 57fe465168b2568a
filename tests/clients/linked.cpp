#include "endpoint.hpp"

void link_verbs(client::Verbs& verbs) {
#define CLIENT_LINK(name) verbs.name = &ibv_##name;
  CLIENT_VERBS(CLIENT_LINK)
}
