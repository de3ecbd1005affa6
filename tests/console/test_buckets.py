from tests.support.s3 import keys

UPLOAD = """url => fetch(url, {
    method: "PUT",
    headers: {"Content-Type": "text/html"},
    body: "<title>inert</title><script>document.title = 'ran'</script>",
}).then(reply => reply.status, () => "refused")"""


def test_a_page_uploads_under_cors_and_no_upload_runs(server, start_server, browser):
    s3, named = server.client("s3"), {"Bucket": "photos", "Key": "a.html"}
    s3.create_bucket(Bucket="photos")
    url = s3.generate_presigned_url("put_object", named | {"ContentType": "text/html"})
    other_site = start_server().url
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(f"{other_site}/_keepq/health")
        assert (page.evaluate(UPLOAD, url), keys(s3, "photos")) == ("refused", [])
        rule = {"AllowedOrigins": [other_site], "AllowedMethods": ["PUT"], "AllowedHeaders": ["*"]}
        s3.put_bucket_cors(Bucket="photos", CORSConfiguration={"CORSRules": [rule]})
        assert page.evaluate(UPLOAD, url) == 200
        page.goto(s3.generate_presigned_url("get_object", named))
        assert page.title() == "inert"
