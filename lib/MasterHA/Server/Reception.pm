package MasterHA::Server::Reception;
use MasterHA::Class;

use MasterHA::Error          qw(attempt error_kind);
use MasterHA::Node::Position qw(position_text);
use MasterHA::Server::Survey qw(channels_from);
use Types::Standard          qw(ArrayRef Str);

# One look at how much a replica's IO thread has received, taken without blocking.

has server       => ( is => 'ro', isa => 'MasterHA::Server', required => 1 );
has channel_name => ( is => 'ro', isa => Str, required => 1 );
has _unsent      => ( is => 'rw', isa => ArrayRef );

use constant REST_SECONDS => 1;

sub BUILD ( $self, $ ) {
    my ( $dialect, $connection ) = ( $self->server->dialect, $self->server->connection );
    my ( $first, $second ) = $connection->packets( $dialect->show_channels, $dialect->select_heartbeats // () );
    $self->_unsent( $second // [] );
    return $connection->start(@$first);
}

# { position, heartbeats } once the server has answered; until then undef.
sub poll ( $self, $timeout = 0 ) {
    my ( $connection, @results ) = ( $self->server->connection );
    return undef if !$connection->is_readable($timeout);
    my $error = attempt {
        $connection->collect( \@results, REST_SECONDS );
        $connection->run( \@results, REST_SECONDS, @{ $self->_unsent } );
    };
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
