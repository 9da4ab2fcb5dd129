/* Answers questions about lib/base/. Each question on stdin is a 4-byte length and that many bytes.

   probe read     prints what each reader of fields.h makes of the message's field "x"
   probe write    prints a message with the question in each kind of field, if ROOM bytes hold it
   probe digest   prints the question's digest, fed in pieces of PIECE bytes */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "digest.h"
#include "fields.h"

static void print_bytes(const void *bytes, size_t length) {
    for (size_t i = 0; i < length; i++)
        printf("%02x", ((const uint8_t *)bytes)[i]);
}

static void print_value(struct value value, int depth) {
    size_t length;
    const char *bytes = value_bytes(value, &length);
    printf("[\"%.17g\", %" PRIu64 ", %s", value_number(value), value_unsigned(value),
           bytes ? "\"" : "null");
    print_bytes(bytes, length);
    printf("%s, [", bytes ? "\"" : "");
    free(value_text(value));
    int count = 0;
    for (struct value item = {0}; depth && value_next(value, &item);) {
        printf(count++ ? ", " : "");
        print_value(item, depth - 1);
    }
    printf("]]");
}

static void print_written(const char *text, size_t room) {
    uint8_t *buffer = malloc(room);
    struct writer writer = writer_begin(buffer, room, "Probe");
    write_text(&writer, "text", text);
    write_bytes(&writer, "bytes", text);
    write_number(&writer, "number", UINT64_MAX - strlen(text));
    write_flag(&writer, "flag", *text);
    write_list(&writer, "list", (const char *[]){text, ""}, 2);
    print_bytes(buffer, writer.overflowed ? 0 : writer.at - writer.start);
    free(buffer);
}

static void print_digest(const uint8_t *bytes, size_t length, size_t piece) {
    struct hasher hasher = hasher_begin();
    for (size_t at = 0; at < length; at += piece)
        hasher_add(&hasher, bytes + at, length - at < piece ? length - at : piece);
    print_bytes(hasher_end(&hasher).bytes, sizeof(struct digest));
}

int main(int argc, char **argv) {
    size_t size = argc > 2 ? atoi(argv[2]) : 0;
    for (uint32_t length; fread(&length, sizeof length, 1, stdin);) {
        uint8_t *bytes = malloc(length); /* No more, so that the sanitizer sees a read past it. */
        if (fread(bytes, 1, length, stdin) != length)
            return 1;
        char *text = strndup((char *)bytes, length);
        if (strcmp(argv[1], "read") == 0)
            print_value(field((struct value){bytes, bytes + length}, "x"), 8);
        else if (strcmp(argv[1], "write") == 0)
            print_written(text, size);
        else
            print_digest(bytes, length, size);
        putchar('\n');
        free(text);
        free(bytes);
    }
}
