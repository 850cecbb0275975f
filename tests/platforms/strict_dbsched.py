"""`dbsched`, with the TLS defaults that ssl and urllib3 have from Python 3.13."""

import ssl
import sys

import urllib3.connection
import urllib3.util


def strict(create):
    def create_strict(*arguments, **options):
        context = create(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
        return context

    return create_strict


if __name__ == "__main__":
    if sys.version_info < (3, 13):
        ssl.create_default_context = strict(ssl.create_default_context)
        for module in (urllib3.connection, urllib3.util):
            module.create_urllib3_context = strict(module.create_urllib3_context)

    from dbsched_cli.main import main

    main()
