FROM scratch
COPY payload /catatonit
ENTRYPOINT ["/catatonit", "-P"]
