package MasterHA::Server::Reception;
use MasterHA::Class;

use MasterHA::Error          qw(attempt error_kind);
use MasterHA::Node::Position qw(position_text);
use MasterHA::Server::Survey qw(channels_from);
use Types::Standard          qw(Str);

# One look at how much a replica's IO thread has received, taken without blocking.

has server => ( is => 'ro', isa => 'MasterHA::Server', required => 1 );
has channel_name => ( is => 'ro', isa => Str, required => 1 );

use constant REST_SECONDS => 1;

sub BUILD ( $self, $ ) {
    my $dialect = $self->server->dialect;
    $self->server->connection->start( $dialect->show_channels, $dialect->select_heartbeats // () );
    return;
}

# { position, heartbeats } once the server has answered; until then undef.
sub poll ( $self, $timeout = 0 ) {
    my ( $connection, @results ) = ( $self->server->connection );
    return undef if !$connection->is_readable($timeout);
    my $error = attempt { $connection->collect( \@results, REST_SECONDS ) };
    die $error if $error && !( @results && error_kind($error) eq 'sql' );    # heartbeats are a bonus

    my ($channel) = grep { $_->name eq $self->channel_name } channels_from( $self->server, $results[0] );
    return { position => q{}, heartbeats => 0 } if !$channel;
    my ($row) = grep { $_->{name} eq $self->channel_name } @{ $results[1] // [] };
    my $read = $channel->read;
    return {
        position   => $read ? position_text($read) : q{},
        heartbeats => $row  ? $row->{heartbeats}   : $channel->heartbeats
    };
}

1;
