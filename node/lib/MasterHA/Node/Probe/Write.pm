package MasterHA::Node::Probe::Write;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use List::Util qw(first);

use MasterHA::Node::Spawn qw(run_program);
use MasterHA::Node::Tls   qw(is_handshake_error look_for_tls);

use constant LOOK_SECONDS => 2;

# A backup's or a switchover's lock ends in an error after a second, and so does not pass for a stall.
my $STATEMENTS =
      q{SET SESSION lock_wait_timeout = 1; SELECT CONCAT('logged', '-in') LIMIT 1;}
    . q{ INSERT INTO infra.chk_masterha VALUES (1, UNIX_TIMESTAMP())}
    . q{ ON DUPLICATE KEY UPDATE val = UNIX_TIMESTAMP()};

# Makes the INSERT ping's write with the mysql client. Takes { host, port, user, password, timeout }.
# Returns { outcome => 'written' | 'stalled' | 'failed', detail }. Only a write that hangs after a good login has stalled.
# With handshake_failure, it was tried in plain text although the server offers TLS.
sub try_write (%ping) {
    my $client = first { -f && -x } map { ( "$_/mysql", "$_/mariadb" ) } grep { m{\A/} } split /:/, $ENV{PATH} // '';
    return { outcome => 'failed', detail => 'the mysql client is not installed there' } if !$client;

    local $ENV{MYSQL_PWD}             = $ping{password} // '';
    local $ENV{MYSQL_TEST_LOGIN_FILE} = '/dev/null/none';        # ~/.mylogin.cnf is read in spite of --no-defaults
    my @login   = map { "--$_=$ping{$_}" } grep { length $ping{$_} } qw(host port user);
    my @command = ( $client, qw(--no-defaults --protocol=tcp --batch --unbuffered --skip-column-names), @login );
    my $write   = sub (@tls) { run_program( $ping{timeout}, [ @command, @tls, "--execute=$STATEMENTS" ] ) };

    # MySQL's client does the right thing by itself. MariaDB's insists on a verified certificate from 11.4.
    my $is_mariadb = run_program( $ping{timeout}, [ $client, qw(--no-defaults --version) ] )->{output} =~ /MariaDB/;
    my $run        = $write->( $is_mariadb ? ( _tls_switch(%ping), '--skip-ssl-verify-server-cert' ) : () );
    my ( $failure, $number ) = $run->{output} =~ /^(ERROR (\d+).*)/m;
    return _outcome( $run, $client, $ping{timeout} ) if !is_handshake_error( $number, $failure );

    $run = $write->( $is_mariadb ? '--skip-ssl' : '--ssl-mode=DISABLED' );
    return { %{ _outcome( $run, $client, $ping{timeout} ) }, handshake_failure => $failure };
}

sub _tls_switch (%ping) {
    return look_for_tls( $ping{host}, $ping{port} || 3306, LOOK_SECONDS )->{offers_tls} ? '--ssl' : '--skip-ssl';
}

sub _outcome ( $run, $client, $timeout ) {
    return { outcome => 'written', detail => '' } if $run->{status} == 0;
    if ( $run->{timed_out} ) {
        return { outcome => 'stalled', detail => "the write did not finish within $timeout s" }
            if $run->{output} =~ /^logged-in$/m;
        return { outcome => 'failed', detail => "the login did not finish within $timeout s" };
    }
    my ($error) = $run->{output} =~ /(ERROR.*|.+\n?\z)/;
    return { outcome => 'failed', detail => ( $error // "$client failed" ) =~ s/\n\z//r };
}

1;
