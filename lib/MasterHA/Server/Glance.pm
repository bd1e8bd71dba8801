package MasterHA::Server::Glance;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use MasterHA::Error qw(attempt);
use MasterHA::Server::Snapshot;
use MasterHA::Server::Survey qw(channels_from run_on_all);

our @EXPORT_OK = qw(glance_at);

# Who is writable, and who follows whom: a survey that is short enough for a time when clients wait.

use constant ANSWER_SECONDS => 1;

# Snapshots that hold only read_only and the channels, of the servers that answer.
sub glance_at (@servers) {
    my @reached = grep {
        my $server = $_;
        !attempt { $server->connect(ANSWER_SECONDS) }
    } @servers;
    my $answers = run_on_all( ANSWER_SECONDS,
        map { [ $_, 'SELECT @@GLOBAL.read_only AS read_only', $_->dialect->show_channels ] } @reached );
    return map { _snapshot( $_, @{ $answers->{ $_->id }{results} } ) } grep { !$answers->{ $_->id }{error} } @reached;
}

sub _snapshot ( $server, $variables, $channels ) {
    return MasterHA::Server::Snapshot->new(
        config    => $server->config,
        dialect   => $server->dialect,
        variables => $variables->[0],
        channels  => [ channels_from( $server, $channels ) ],
    );
}

1;
