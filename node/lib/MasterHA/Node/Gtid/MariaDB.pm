package MasterHA::Node::Gtid::MariaDB;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# A MariaDB GTID position: the newest [server id, sequence number] of each domain, standing for all before it.
# The numbers rise only while a domain has one writer at a time. What goes by numbers assumes that: add, has, contains,
# union and minus. Where the order in the stream is known, append, followed_by and reaches do without.

sub parse ( $class, $text ) {
    my $self = bless {}, $class;
    for my $part ( grep { length } split /,/, $text =~ s/\s+//gr ) {
        my @gtid = $part =~ /\A(\d+)-(\d+)-(\d+)\z/a or die "'$part' is not a MariaDB GTID\n";
        $self->add(@gtid);
    }
    return $self;
}

sub add ( $self, $domain, $server, $number ) {
    $self->{$domain} = [ 0 + $server, 0 + $number ] if !$self->{$domain} || $self->{$domain}[1] < $number;
    return $self;
}

sub append ( $self, $domain, $server, $number ) {
    $self->{$domain} = [ 0 + $server, 0 + $number ];
    return $self;
}

sub followed_by ( $self, $later ) {
    return bless { %$self, %$later }, ref $self;
}

# Does it stand at the goal in each of its domains, or past it by the same server's count?
sub reaches ( $self, $goal ) {
    return $self->contains($goal) && !grep { $self->{$_}[0] != $goal->{$_}[0] } keys %$goal;
}

# The same number from another server is another transaction: the two histories have forked.
sub has ( $self, $domain, $server, $number = undef ) {
    my $newest = $self->{$domain} or return !!0;
    return $newest->[1] > $number || ( $newest->[1] == $number && $newest->[0] == $server );
}

sub origins ($self) {
    return keys %$self;
}

sub only ( $self, @origins ) {
    return bless { map { $_ => [ @{ $self->{$_} } ] } grep { $self->{$_} } @origins }, ref $self;
}

sub is_empty ($self) {
    return !%$self;
}

sub contains ( $self, $other ) {
    return $other->minus($self)->is_empty;
}

sub union ( $self, $other ) {
    my $union = bless {%$self}, ref $self;
    $union->add( $_, @{ $other->{$_} } ) for keys %$other;
    return $union;
}

# The domains in which this position is ahead of the other.
sub minus ( $self, $other ) {
    my @ahead = grep { !$other->has( $_, @{ $self->{$_} } ) } keys %$self;
    return bless { %$self{@ahead} }, ref $self;
}

sub text ($self) {
    return join ',', map { join '-', $_, @{ $self->{$_} } } sort { $a <=> $b } keys %$self;
}

1;
