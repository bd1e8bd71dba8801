package MasterHA::Cluster::Sources;
use MasterHA::Class;

use List::Util                      qw(any);
use MasterHA::Node::Clock           qw(now seconds_left);
use MasterHA::Node::Probe::Resolver qw(addresses_of);
use Types::Standard                 qw(HashRef);

# The addresses behind the names that replicas use for a source. A look-up can take a second, so an answer is kept while
# the channel confirms it by its source's server_id. Otherwise it is asked for again now and then.

use constant { RESOLVE_SECONDS => 1, AGAIN_SECONDS => 5 };

has [qw(addresses _next_look_up)] => ( is => 'ro', isa => HashRef, default => sub { {} } );

# Takes configs, channels, server_ids and is_hurried. In a hurry, only names that are new are looked up.
sub update ( $self, %survey ) {
    my ( $addresses, $next ) = ( $self->addresses, $self->_next_look_up );
    my %configured = map { lc $_->hostname => [ $_->ip ] } @{ $survey{configs} };
    for my $channel ( grep { length $_->source_host } @{ $survey{channels} } ) {
        my $name = $channel->source_host;
        next if $configured{ lc $name } && ( $addresses->{$name} = $configured{ lc $name } );
        next
            if $addresses->{$name}
            && ( $survey{is_hurried}
            || seconds_left( $next->{$name} // 0 )
            || $self->_is_confirmed( $channel, $survey{server_ids} ) );
        my @found = addresses_of( $name, RESOLVE_SECONDS );
        $addresses->{$name} = \@found if @found || !$addresses->{$name};
        $next->{$name}      = now() + AGAIN_SECONDS;
    }
    return;
}

sub _is_confirmed ( $self, $channel, $server_ids ) {
    my $reported = $channel->source_server_id // return !!0;
    return
        any { ( $server_ids->{ "$_:" . $channel->source_port } // -1 ) == $reported }
        @{ $self->addresses->{ $channel->source_host } };
}

1;
