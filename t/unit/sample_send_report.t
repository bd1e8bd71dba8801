use v5.26;
use warnings;
use experimental 'signatures';

use FindBin;
use lib "$FindBin::Bin/../lib";

use Encode qw(decode);
use IO::Socket::IP;
use JSON::PP            qw(decode_json);
use MIME::QuotedPrint   qw(decode_qp);
use Test::Cluster::Util qw(slurp spew);
use Test::Files         qw(checkout scratch start_program);
use Test::More;

# Against stand-ins: this process as a mail relay and as a webhook on loopback, and a script as sendmail.

my $SUBJECT = "app: failover to db\xC3\xA9\nBcc: other\@example.com";
my $BODY    = "Master db1 is down!\n.\n\$(date) \"caf\xC3\xA9\" " . 'x' x 1200;

spew( scratch('bin/sendmail'), "#!/bin/sh\ncd '${\ scratch(q{}) }'\necho \"\$@\" >arguments\ncat >mail\nexit \$CODE\n",
    '755' );
local @ENV{qw(PATH CODE MASTERHA_APP MASTERHA_VERDICT)} = ( scratch('bin') . ":$ENV{PATH}", 0, 'app', 'none lost' );
delete local @ENV{ grep { /_proxy\z/i } keys %ENV };

my $listener = IO::Socket::IP->new( LocalHost => '127.0.0.1', Listen => 5, Timeout => 30 ) or die "listen: $@";
my $PLACE    = '127.0.0.1:' . $listener->sockport;

# $serve gets the script's connection, and returns what it heard.
sub send_report ( $serve, @options ) {
    my ( undef, $finish ) = start_program(
        q{},                  checkout('samples/scripts/send_report'),
        @options,             qw(--orig_master_host=db1 --new_slave_hosts= --conf=app.cnf),
        "--subject=$SUBJECT", "--body=$BODY"
    );
    my $client = $serve && ( $listener->accept // die 'the script did not connect' );
    my $heard  = $serve && $serve->($client);
    return { %{ $finish->() }, heard => $heard };
}

sub relay ($client) {
    my ( @envelope, $mail );
    print {$client} "220 stand-in\r\n";
    while ( my $line = readline $client ) {
        push @envelope, $1 if $line =~ /\A(?:MAIL FROM|RCPT TO):<(.*)>/;
        if ( $line =~ /\ADATA/ ) {
            print {$client} "354 go on\r\n";
            $mail = do { local $/ = "\r\n.\r\n"; readline $client };
        }
        print {$client} $line =~ /unknown/ ? "550 no such user\r\n" : "250 ok\r\n";
        last if $line =~ /\AQUIT/;
    }
    return { envelope => "@envelope", mail => ( $mail // q{} ) =~ tr/\r//dr =~ s/^[.]\n\z//mr =~ s/^[.]//mgr };
}

sub webhook ($status) {
    return sub ($client) {
        my $head = do { local $/ = "\r\n\r\n"; readline $client };
        read $client, my $body, ( $head =~ /^Content-Length: (\d+)/mi )[0];
        print  {$client} "HTTP/1.1 $status\r\nContent-Length: 0\r\n\r\n";
        return { head => $head, report => decode_json($body) };
    };
}

sub is_the_report ($mail) {
    my ( $head, $body ) = split /\n\n/, $mail, 2;
    my ($subject) = $head =~ s/\n / /gr =~ /^Subject: (.*)/m;
    is decode( 'MIME-Header', $subject ), decode( 'UTF-8', $SUBJECT =~ tr/\n/ /r ), 'the subject is whole, on one line';
    unlike $head, qr/^Bcc/m, 'and adds no header';
    return is decode_qp($body), "$BODY\n", 'the body is whole';
}

subtest sendmail => sub {
    my @options = ( '--mail_to=a@example.com, b@example.com', '--mail_from=ha@example.com' );
    is send_report( undef, @options )->{exit}, 0,                                                          'is sent';
    is slurp( scratch('arguments') ),          "-i -f ha\@example.com -- a\@example.com b\@example.com\n", 'to both';
    is_the_report( slurp( scratch('mail') ) );
    local $ENV{CODE} = 75;
    like send_report( undef, @options )->{err}, qr/sendmail ended with exit code 75/, 'a failure is named';
};

subtest SMTP => sub {
    my $run = send_report( \&relay, "--smtp=$PLACE", '--mail_to=a@example.com', '--mail_from=ha@example.com' );
    is "$run->{exit} $run->{heard}{envelope}", '0 ha@example.com a@example.com', 'is sent';
    is_the_report( $run->{heard}{mail} );

    $run = send_report( \&relay, "--smtp=$PLACE", '--mail_to=unknown@example.com,a@example.com' );
    like "$run->{exit} $run->{err}", qr/\A1 .*only a\@example.com got it/, 'one wrong address does not stop the other';
};

subtest webhook => sub {
    my $file = spew( scratch('url'), "http://$PLACE/token123\n" );
    my $run  = send_report( webhook('204 No Content'), "--webhook_file=$file" );
    is $run->{exit}, 0, 'is sent';
    like $run->{heard}{head}, qr{\APOST /token123 .*application/json}s, 'as JSON';
    is_deeply [ @{ $run->{heard}{report} }{qw(app verdict orig_master_host new_master_host body)} ],
        [ 'app', 'none lost', 'db1', undef, decode( 'UTF-8', $BODY ) ], 'with the facts';

    $run = send_report( webhook('403 Forbidden'), "--webhook_file=$file" );
    is "$run->{exit} $run->{err}", "1 send_report: cannot send the report by webhook: 403 Forbidden\n",
        'a refusal is named, and the URL is not';

    unlink scratch('mail');
    $run = send_report( sub ($) { }, "--webhook=http://$PLACE/", '--mail_to=a@example.com', '--timeout=1' );
    like "$run->{exit} $run->{err}", qr/\A1 .*no answer within 1 s/, 'one that hangs is given up';
    ok -s scratch('mail'), 'and the mail goes all the same';
};

subtest 'as event_script' => sub {
    local $ENV{MASTERHA_EVENT} = 'replica_down';
    my $event = qq({"event":"replica_down","app":"app","server":"db3:3306","text":"caf\xC3\xA9 is down."});
    my $start =
        sub ( $input, @options ) { ( start_program( $input, checkout('samples/scripts/send_report'), @options ) )[1] };
    my $finish =
        $start->( $event, "--webhook=http://$PLACE/", '--mail_to=a@example.com', '--events=no_writer,replica_down' );
    my $heard = webhook('200 OK')->( $listener->accept // die 'the script did not connect' )->{report};
    is $finish->()->{exit}, 0, 'is sent';
    is_deeply [ @$heard{qw(text event)} ], [ "app: replica down db3:3306\n\ncaf\xE9 is down.", decode_json($event) ],
        'to the webhook';
    like slurp( scratch('mail') ), qr/^Subject: app: replica down db3:3306\n.*^caf=C3=A9 is down/ms, 'and by mail';

    unlink scratch('mail');
    is $start->( $event, '--mail_to=a@example.com', '--events=no_writer' )->()->{exit}, 0, 'one that is not wanted';
    ok !-e scratch('mail'), 'is not sent';
    like $start->( q{}, '--mail_to=a@example.com' )->()->{err}, qr/stdin has no event/, 'no input is an error';
};

for my $case (
    ['give --mail_to'],
    [ 'unknown argument --mailto', '--mailto=a' ],
    [ 'not a plain mail address',  '--mail_to=-oQ' ]
    )
{
    my ( $error, @options ) = @$case;
    my $run = send_report( undef, @options );
    like "$run->{exit} $run->{err}", qr/\A1 send_report: .*\Q$error/, $error;
}

done_testing;
