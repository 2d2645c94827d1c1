/* Prints what a server says first. Built with musl, it has musl's resolver. */
#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

int main(int count, char **words) {
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_ADDRCONFIG}, *found;
    char said[64];
    if (count != 3 || getaddrinfo(words[1], words[2], &hints, &found)) return 1;
    int server = socket(found->ai_family, SOCK_STREAM, 0);
    if (connect(server, found->ai_addr, found->ai_addrlen)) return 1;
    ssize_t length = read(server, said, sizeof said);
    return length <= 0 || write(1, said, length) != length;
}
