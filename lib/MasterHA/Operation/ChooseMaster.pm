package MasterHA::Operation::ChooseMaster;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use MasterHA::Error qw(fail);

our @EXPORT_OK = qw(confirm_new_master find_server);

# Asks the operator to agree to the election, or to name another server. Returns the config of the one chosen.
# People pipe their answers in, so the number and order of the questions must stay.
sub confirm_new_master ( $prompt, $config, $old, $elected ) {
    return $elected
        if $prompt->confirm( sprintf 'Starting master switch from %s to %s?', $old->label, $elected->label );
    _declined() if !$prompt->confirm('Continue?');
    my $typed = ( $prompt->ask('Enter new master host name: ') // _declined() ) =~ s/\A\s+|\s+\z//gr;
    my ( $host, $port ) = $typed =~ /\A([^:]+):(\d+)\z/a ? ( $1, $2 ) : ($typed);
    my $chosen = find_server( $config, $host, $port );
    return $prompt->confirm( sprintf 'Master switch to %s. OK?', $chosen->label ) ? $chosen : _declined();
}

# Without a port: the host's only instance, or else the one on 3306.
sub find_server ( $config, $host, $port = undef ) {
    my @on_host = grep { $_->hostname eq $host } $config->servers;
    @on_host = grep { $_->ip eq $host } $config->servers if !@on_host;
    my ($server) = !defined $port && @on_host == 1 ? @on_host : grep { $_->port == ( $port // 3306 ) } @on_host;
    return $server if $server;
    fail(
        sprintf '%s is not a server in %s, which has %s',
        join( ':', $host, $port // () ),
        $config->path, join ', ', map { $_->label } $config->servers
    );
}

sub _declined () {
    fail( 'Stopped at your request', kind => 'declined' );
}

1;
