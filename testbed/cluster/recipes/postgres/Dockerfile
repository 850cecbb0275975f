ARG BASE
FROM ${BASE}
# A conda environment works only at the path where it was installed.
ARG ORIGIN
COPY payload ${ORIGIN}
COPY entrypoint.sh /usr/local/bin/docker-entrypoint.sh
RUN echo 'postgres:x:999:999::/var/lib/postgresql:/bin/bash' >>/etc/passwd \
 && install -d -o 999 -g 999 /var/lib/postgresql
ENV PATH=${ORIGIN}/bin:${PATH} PGDATA=/var/lib/postgresql/18/docker
USER 999
STOPSIGNAL SIGINT
ENTRYPOINT ["docker-entrypoint.sh"]
CMD ["postgres"]
