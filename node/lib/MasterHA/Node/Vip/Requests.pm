package MasterHA::Node::Vip::Requests;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use MasterHA::Node::Probe::Requests ();
use MasterHA::Node::Sockets         qw(listeners);
use MasterHA::Node::Vip::Address;
use MasterHA::Node::Vip::Announcer;

# Each request takes { address, prefix, interface, sudo }; interface may be undef.

# Returns { interface, was_there, unannounced }; the last says why the neighbours were not told.
sub add_vip ( $arguments, $ ) {
    my $vip       = MasterHA::Node::Vip::Address->new(%$arguments);
    my $was_there = $vip->is_here;
    my $interface = $vip->interface;
    $vip->add if !$was_there;
    my $is_announced = eval { MasterHA::Node::Vip::Announcer->new( $vip, $interface )->start; 1 };
    return { interface => $interface, was_there => $was_there, unannounced => $is_announced ? undef : $@ =~ s/\n\z//r };
}

# Returns { was_there }.
sub remove_vip ( $arguments, $ ) {
    my $vip       = MasterHA::Node::Vip::Address->new(%$arguments);
    my $was_there = $vip->is_here;
    $vip->remove;
    return { was_there => $was_there };
}

# Changes nothing. Also takes mysql_port.
sub check_vip ( $arguments, $channel ) {
    my $vip = MasterHA::Node::Vip::Address->new(%$arguments);
    my %answer =
        ( is_here => $vip->is_here, machine => MasterHA::Node::Probe::Requests::hello( {}, $channel )->{machine} );

    eval { $answer{interface} = $vip->interface; $vip->check_rights; 1 } or $answer{immovable} = $@ =~ s/\n\z//r;
    return \%answer if $answer{immovable};

    eval { MasterHA::Node::Vip::Announcer->new( $vip, $answer{interface} )->check; 1 }
        or $answer{unannounced} = $@ =~ s/\n\z//r;
    my @bound = map { $_->{address} } listeners( $arguments->{mysql_port} );
    $answer{bound_to} = \@bound if @bound && !grep { $vip->is_served_by($_) } @bound;
    return \%answer;
}

1;
