"""S3's errors."""

from keepq.base.errors import AwsError
from keepq.base.text import excerpt


class S3Error(AwsError):
    def __init_subclass__(cls) -> None:
        cls.json_type = cls.query_code = cls.__name__

    def __init__(self, message: str, **details: str) -> None:
        """`details` are further elements of the reply."""
        super().__init__(message)
        self.details = {name: excerpt(text) for name, text in details.items()}


class InvalidArgument(S3Error):
    pass


class InvalidBucketName(S3Error):
    pass


class InvalidURI(S3Error):
    pass


class InvalidTag(S3Error):
    pass


class InvalidPart(S3Error):
    pass


class InvalidPartOrder(S3Error):
    pass


class InvalidDigest(S3Error):
    pass


class BadDigest(S3Error):
    pass


class KeyTooLongError(S3Error):
    pass


class MetadataTooLarge(S3Error):
    pass


class MalformedPolicy(S3Error):
    pass


class EntityTooSmall(S3Error):
    pass


class EntityTooLarge(S3Error):
    pass


class MaxMessageLengthExceeded(S3Error):
    pass


class RequestTimeout(S3Error):
    pass


class AccessControlListNotSupported(S3Error):
    def __init__(self) -> None:
        super().__init__("keepq's buckets have no ACLs. Grant access with a bucket policy.")


class AccessForbidden(S3Error):
    status = 403


class NoSuchBucket(S3Error):
    status = 404

    def __init__(self, name: str) -> None:
        super().__init__("The specified bucket does not exist", BucketName=name)


class NoSuchKey(S3Error):
    status = 404

    def __init__(self, key: str) -> None:
        super().__init__("The specified key does not exist.", Key=key)


class NoSuchUpload(S3Error):
    status = 404

    def __init__(self) -> None:
        super().__init__(
            "The specified upload does not exist. It may have been aborted or completed,"
            " or have been begun more than a day ago."
        )


class NoSuchSetting(S3Error):
    """Each setting of a bucket has its own code for this."""

    status = 404

    def __init__(self, code: str, bucket: str) -> None:
        super().__init__("The bucket does not have this configuration.", BucketName=bucket)
        self.code = code


class BucketAlreadyExists(S3Error):
    status = 409


class BucketAlreadyOwnedByYou(S3Error):
    status = 409


class BucketNotEmpty(S3Error):
    status = 409


class PreconditionFailed(S3Error):
    status = 412

    def __init__(self, header: str) -> None:
        message = "At least one of the pre-conditions you specified did not hold"
        super().__init__(message, Condition=header)


class InvalidRange(S3Error):
    status = 416


class Unsupported(S3Error):
    """Its code is NotImplemented."""

    status = 501

    def __init__(self, what: str) -> None:
        super().__init__(
            f"keepq's S3 does not have {what}. Do without, or keep a real object store:"
            " name it as s3 under [endpoints] in keepq.toml."
        )
