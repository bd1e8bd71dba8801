package MasterHA::Command::Ctl::List;
use MasterHA::Class;
extends 'MasterHA::Command::Ctl::Status';

use MasterHA::Report::Cluster;
use MasterHA::Report::Fields   qw(as_text);
use MasterHA::Report::Overview qw(list_text);
use MasterHA::Report::Wording  qw(troubled_first);

sub word_limit  ($self) { return 0 }
sub is_for_many ($self) { return 1 }

# One table needs every cluster's status, so that takes the place of the text.
sub text_of ( $self, $status ) {
    return $status;
}

sub print_answers ( $self, @answers ) {
    my %answer_of = map { ( $_->{text} //= _unreadable( $_->{data} ) ) => $_ } @answers;
    my @statuses  = troubled_first( map { $_->{text} } @answers );
    if ( $self->prints_json ) {
        $self->print_json( [ map { $answer_of{$_}{data} } @statuses ] );
    }
    else { print list_text( \@statuses, $self->has_colour ) }
    return ( grep { $_->{code} == 1 } @answers ) ? 1 : 0;
}

sub _unreadable ($data) {
    return MasterHA::Report::Cluster->unreadable( map { as_text($_) } @$data{qw(app error)} );
}

1;
